"""Identifies computations that different agents can share one traced and compiled graph for.

Only stock components have a key. A user's class may depend on state that its config omits.
"""

import json
import re
from typing import Any

import keras

from keras_duel.networks.adapter import get_head
from keras_duel.networks.traversal import find_layers

_STOCK_LAYERS = "Dense", "Conv2D", "Flatten", "LayerNormalization", "MaxPooling2D"
# These affect names, initial values or variables, and never the graph.
_IGNORED_KEYS = "name", "seed", "shared_object_id", "build_config", "compile_config"


def compute_cache_key(*components: Any) -> str | None:
    """Returns the components' configs as text, or None if one refers to a user's code."""

    def remove_ignored_keys(config: dict[str, Any]) -> dict[str, Any]:
        if isinstance(config.get("learning_rate"), float):  # An optimizer holds it in a variable.
            del config["learning_rate"]
        return {key: value for key, value in config.items() if key not in _IGNORED_KEYS}

    try:
        text = json.dumps(keras.saving.serialize_keras_object(list(components)))
    except Exception:  # A user's `get_config` may fail in any way.
        return None
    # The variables excluded from an optimizer's weight decay are not in its config.
    if re.search(r'"module": "(?!keras(_duel)?\.|keras")|"weight_decay": \d', text):
        return None
    return json.dumps(json.loads(text, object_hook=remove_ignored_keys))


def compute_model_cache_key(model: keras.Model) -> str | None:
    layers = find_layers(model)
    # A head is not a layer, so no config describes it.
    heads = list(filter(None, map(get_head, layers.values())))
    for kind in map(type, [*layers.values(), *heads]):
        if kind.__name__ not in _STOCK_LAYERS and not kind.__module__.startswith("keras_duel."):
            return None
    configs = {
        path: layer for path, layer in layers.items() if not re.search("encoder|value_scale", path)
    }
    head_settings = [
        [x for x in vars(head).values() if isinstance(x, int | float | str)] for head in heads
    ]
    return compute_cache_key(
        configs, head_settings, [(v.shape, v.trainable) for v in model.weights]
    )
