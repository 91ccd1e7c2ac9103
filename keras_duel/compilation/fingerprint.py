"""Identifies a traced graph by its content, whatever its layers and functions are named."""

import hashlib
from typing import Any

_NAMING_ATTRIBUTES = "_user_specified_name", "_class", "_construction_context", "_gradient_op_type"


def compute_graph_fingerprint(concrete_function: Any) -> str:
    """Returns a digest that is equal only for functions that compute the same from their inputs."""
    library = concrete_function.graph.as_graph_def().library.function
    definitions = {definition.signature.name: definition for definition in library}

    def describe_attributes(attributes: Any) -> list[Any]:
        return [
            (name, describe_function(definitions[value.func.name]))
            if value.HasField("func")
            else (name, value.SerializeToString(deterministic=True))
            for name, value in sorted(attributes.items())
            if name not in _NAMING_ATTRIBUTES
        ]

    def describe_function(definition: Any) -> list[Any]:
        inputs, nodes = definition.signature.input_arg, definition.node_def
        indices = {item.name: index for index, item in enumerate([*inputs, *nodes])}

        def describe_edge(reference: str) -> tuple[bool, int, str]:
            name, _, output = reference.lstrip("^").partition(":")
            return reference.startswith("^"), indices[name], output

        def describe_node(node: Any) -> tuple[Any, ...]:
            data = [describe_edge(x) for x in node.input if not x.startswith("^")]
            control = sorted(describe_edge(x) for x in node.input if x.startswith("^"))
            return node.op, node.device, data, control, describe_attributes(node.attr)

        return [
            [argument.type for argument in inputs],
            list(map(describe_node, nodes)),
            [describe_edge(definition.ret[x.name]) for x in definition.signature.output_arg],
            sorted(indices[name] for name in definition.control_ret.values()),
            describe_attributes(definition.attr),
        ]

    return hashlib.sha256(
        repr(describe_function(concrete_function.function_def)).encode()
    ).hexdigest()
