"""Runs one model, with one set of float32 weights, under a given dtype policy."""

import contextlib
import threading
from collections.abc import Iterator

import keras

from keras_duel.networks.adapter import get_head
from keras_duel.networks.aggregation import DuelingAggregation
from keras_duel.networks.traversal import find_layers

# The policies belong to layers that other threads may trace at the same time.
_policy_lock = threading.RLock()


def _find_float32_layer_ids(model: keras.Model) -> set[int]:
    """Returns the layers that heads declare as float32; without a head, the model's last one."""
    layers = find_layers(model).values()
    heads = filter(None, map(get_head, layers))
    declared = [head.layers[name] for head in heads for name in head.float32_layers]
    outputs = declared or [model, *[layer for layer in model.layers if layer.weights][-1:]]
    aggregations = [layer for layer in layers if isinstance(layer, DuelingAggregation)]
    return set(map(id, outputs + aggregations))


@contextlib.contextmanager
def use_dtype_policy(model: keras.Model, policy: str) -> Iterator[None]:
    """Switches the model's float layers to `policy` for the duration of a trace."""
    float32_layer_ids = _find_float32_layer_ids(model)
    with _policy_lock, contextlib.ExitStack() as stack:
        for layer in find_layers(model).values():
            if layer.dtype_policy.name in ("float32", "mixed_bfloat16", "mixed_float16"):
                stack.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
                layer.dtype_policy = "float32" if id(layer) in float32_layer_ids else policy
        yield
