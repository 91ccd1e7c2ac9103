"""Names a model's layers and variables by attribute path.

Keras numbers layer names per process (`dense_7`), so they differ between equal models. Attribute
paths do not.
"""

import keras


def find_layers(model: keras.Layer) -> dict[str, keras.Layer]:
    """Returns the model and every nested layer, breadth first, by attribute path."""
    queue, visited = [("model", model)], {id(model)}
    for path, layer in queue:
        # Public attributes come first, because Keras also tracks each sublayer in a private list.
        for name, value in sorted(vars(layer).items(), key=lambda x: (x[0][0] == "_", x[0])):
            members = list(value.values()) if isinstance(value, dict) else value
            for index, member in enumerate(
                members if isinstance(members, list | tuple) else [value]
            ):
                if isinstance(member, keras.Layer) and id(member) not in visited:
                    visited.add(id(member))
                    suffix = "" if member is value else f".{index}"
                    queue.append((f"{path}.{name}{suffix}", member))
    return dict(queue)


def find_variables(model: keras.Layer) -> dict[str, keras.Variable]:
    """Returns every variable by the path of its layer and its index there, sorted by that name."""
    # A nested layer comes later and overwrites the name that its parent gave.
    by_id = {
        id(variable): (f"{path}:{index}", variable)
        for path, layer in find_layers(model).items()
        for index, variable in enumerate(layer.variables)
    }
    return dict(sorted(by_id.values(), key=lambda item: item[0]))
