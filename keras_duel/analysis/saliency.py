"""Gradients of the value and the advantage with respect to the observation."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.networks.adapter import get_head
from keras_duel.networks.encoder import build_nested
from keras_duel.networks.features import Feature

_ELEMENTS_PER_CHUNK = 1 << 21


def saliency(model: keras.Model, obs: Any, of: str = "value", *, action_mask: Any = None) -> Any:
    """Returns |dV/ds| or |dA(s, a*)/ds|, in float32 and with the shape and nesting of `obs`.

    The derivative is per unit of the raw observation: for uint8 pixels, per grey level. A
    categorical element has none, and gets that of its one-hot input.

    Args:
        model: A `DuelingQModel`, such as `agent.model`.
        obs: One observation, or a batch with the batch axis on each array.
        of: `"value"`, or `"advantage"` for the centred advantage of the best action a*.
        action_mask: Booleans that limit the choice of a*.

    Example:
        heat = saliency(agent.model, observation, of="advantage")
    """
    if of not in ("value", "advantage"):
        raise ValueError(f'of must be "value" or "advantage". Received: {of!r}.')
    features = get_dueling_features(model)
    arrays, is_single = _parse_observations(features, obs)
    batch_size = len(arrays[0])
    action_masks = np.asarray(True if action_mask is None else action_mask, bool)
    if action_masks.shape not in ((), (model.num_actions,), (batch_size, model.num_actions)):
        raise ValueError(
            f"action_mask must have {model.num_actions} entries for each observation. Received "
            f"shape {action_masks.shape}."
        )
    action_masks = np.broadcast_to(action_masks, (batch_size, model.num_actions))
    chunk_size = max(_ELEMENTS_PER_CHUNK // sum(math.prod(f.shape) for f in features), 1)
    with use_dtype_policy(model, "float32"):
        chunks = [
            _compute_gradients(
                model, [x[i : i + chunk_size] for x in arrays], action_masks[i : i + chunk_size], of
            )
            for i in range(0, max(batch_size, 1), chunk_size)
        ]
    maps = [
        np.concatenate(parts, dtype="f4")[0 if is_single else ...]
        for parts in zip(*chunks, strict=True)
    ]
    by_path = {
        feature.path: saliency_map for feature, saliency_map in zip(features, maps, strict=True)
    }
    return _pack_like(obs, by_path)


def get_dueling_features(model: keras.Model) -> list[Feature]:
    """Returns the inputs of a model with value and advantage streams, or raises."""
    if (head := get_head(model)) is None or head.aggregation is None:
        raise TypeError(
            "Saliency needs the two streams of a DuelingQModel, such as the model of an agent "
            f"with dueling=True. Received: {type(model).__name__}."
        )
    if not model.built:
        raise ValueError("The model has no weights yet. Call it on a batch, or train it, first.")
    return [part.feature for part in model.encoder.parts]


def _parse_observations(features: Sequence[Feature], obs: Any) -> tuple[list[np.ndarray], bool]:
    try:
        arrays = [np.asarray(feature.extract(obs)) for feature in features]
    except KeyError, IndexError, TypeError:
        paths = [feature.path for feature in features]
        raise ValueError(f"obs must contain arrays at {paths}. Received: {obs!r:.200}.") from None
    is_single = arrays[0].ndim == len(features[0].shape)
    batch = () if is_single else arrays[0].shape[:1]
    for feature, array in zip(features, arrays, strict=True):
        if array.shape != batch + feature.shape:
            raise ValueError(
                f"obs must have shape {feature.shape}, or be a batch of that. Received shape "
                f"{array.shape}. agent.make_env() returns observations of that shape."
            )
    return [array[None] if is_single else array for array in arrays], is_single


def _compute_gradients(
    model: keras.Model, arrays: list[np.ndarray], action_masks: np.ndarray, of: str
) -> list[np.ndarray]:
    parts = model.encoder.parts
    inputs, encoded = [], {}
    with tf.GradientTape() as tape:
        for part, array in zip(parts, arrays, strict=True):
            # The first call also sets the scale of an image from its own dtype.
            feature, one_hot = part.feature, part(tf.constant(array))
            dtype = "f8" if feature.origin_dtype else "f4"
            x = one_hot if feature.categories else tf.constant(array.astype(dtype))
            tape.watch(x)
            inputs.append(x)
            encoded[feature.path] = x if feature.categories else part(x)
        _, target, advantage, *_ = model.compute_outputs(build_nested(encoded), training=False)
        if of == "advantage":
            best_action = tf.argmax(tf.where(action_masks, advantage, -np.inf), axis=1)
            target = tf.gather(advantage, best_action, batch_dims=1)
            if model.head.aggregation == "max":  # Centred on the maximum, A(s, a*) is always 0.
                target -= tf.reduce_mean(advantage, axis=1)
    gradients = tape.gradient(target, inputs, unconnected_gradients="zero")
    return [
        (np.abs(gradient)[x.numpy() == 1] if part.feature.categories else np.abs(gradient)).reshape(
            array.shape
        )
        for part, array, x, gradient in zip(parts, arrays, inputs, gradients, strict=True)
    ]


def _pack_like(
    obs: Any, by_path: dict[tuple[Any, ...], np.ndarray], path: tuple[Any, ...] = ()
) -> Any:
    """Returns the maps in the structure of `obs`. Unused leaves, such as a mask, get zeros."""
    if path in by_path:
        return by_path[path]
    if not any(feature_path[: len(path)] == path for feature_path in by_path):
        return keras.tree.map_structure(lambda x: np.zeros(np.shape(x), np.float32), obs)
    if isinstance(obs, tuple | list):
        return tuple(_pack_like(child, by_path, (*path, i)) for i, child in enumerate(obs))
    return {key: _pack_like(child, by_path, (*path, key)) for key, child in obs.items()}
