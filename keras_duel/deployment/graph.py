"""The graph that every format contains: raw observations in, a member of the action space out."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.deployment.signature import FLOAT32_INTEGER_LIMIT, get_declared_magnitude
from keras_duel.inference.signature import SIGNATURE, Signature
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.traversal import find_layers

OUTPUT_NAMES = "action", "q_values", "value", "advantage"


@contextlib.contextmanager
def trace_endpoint(q_network: QNetwork, signature: Signature) -> Iterator[Any]:
    """Yields the float32 `tf.function` that takes the inputs of `signature`."""
    env_spec, observations = signature.env_spec, signature.env_spec.observations

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        arrays = _convert_inputs(q_network, signature, inputs[: len(observations.leaves)])
        encoded = q_network.encode(observations.pack_arrays(arrays))
        normalized = q_network.forward(encoded, training=False)
        q_values, value, advantage, *_ = normalized.denormalize(q_network.scale)
        # The advantages alone determine the action, and lose less to rounding than V + A does.
        scores = normalized.q_values if advantage is None else normalized.advantage
        if env_spec.masked:
            scores = _rank_allowed_actions(scores, tf.cast(inputs[-1], tf.float32))
        action = _compute_action(signature, scores)
        outputs = zip(OUTPUT_NAMES, (action, q_values, value, advantage), strict=True)
        return {name: tensor for name, tensor in outputs if tensor is not None}

    shapes = observations.shapes + [(env_spec.actions.num_actions,)] * env_spec.masked
    specs = [
        tf.TensorSpec((signature.batch_size, *shape), dtype, name)
        for (name, dtype), shape in zip(signature.input_dtypes.items(), shapes, strict=True)
    ]
    with use_dtype_policy(q_network.model, "float32"):
        endpoint = tf.function(serve, specs, autograph=False)
        endpoint.get_concrete_function()
        yield endpoint


def write_saved_model(q_network: QNetwork, signature: Signature, directory: Path) -> None:
    # Without `track`, the archive keeps only the variables that the graph reads.
    archive = keras.export.ExportArchive()
    with trace_endpoint(q_network, signature) as endpoint:
        archive.add_endpoint(SIGNATURE, endpoint)
        archive.write_out(str(directory), verbose=False)


@contextlib.contextmanager
def unroll_recurrent_layers(model: keras.Model) -> Iterator[None]:
    """Converters handle the unrolled steps of an RNN, and not its loop over a tensor list."""
    with contextlib.ExitStack() as stack:
        for layer in find_layers(model).values():
            if isinstance(layer, keras.layers.RNN):
                stack.callback(setattr, layer, "unroll", layer.unroll)
                layer.unroll = True
        yield


def _convert_inputs(
    q_network: QNetwork, signature: Signature, inputs: tuple[tf.Tensor, ...]
) -> list[tf.Tensor]:
    """The encoder gets floats where they are exact: integer kernels are slow, or missing."""
    arrays = []
    for leaf, tensor in zip(signature.env_spec.observations.leaves, inputs, strict=True):
        if leaf.dtype.kind != "f" and not leaf.categories:
            # Bounds are not enforced, so they count only where the runtime leaves no choice.
            is_exact = np.can_cast(leaf.dtype, np.float32) or (
                signature.is_32_bit and get_declared_magnitude(leaf) <= FLOAT32_INTEGER_LIMIT
            )
            if is_exact and q_network.has_separate_encoder:
                tensor = tf.cast(tensor, tf.float32)
            elif signature.is_32_bit:
                tensor = tf.cast(tensor, leaf.dtype)
        arrays.append(tensor)
    return arrays


def _rank_allowed_actions(scores: tf.Tensor, masks: tf.Tensor) -> tf.Tensor:
    """Returns 2 for the best allowed actions, 1 for other allowed ones and 0 for forbidden ones.

    A large negative constant in place of a forbidden score would win against a still lower one.
    """
    lowest = tf.reduce_min(scores, axis=1, keepdims=True)
    best = tf.reduce_max(tf.where(masks > 0, scores, lowest), axis=1, keepdims=True)
    return tf.minimum(masks, 1) * (1 + tf.cast(scores >= best, tf.float32))


def _compute_action(signature: Signature, scores: tf.Tensor) -> tf.Tensor:
    table = signature.env_spec.actions.table.astype(np.int64)
    dtype = tf.int32 if signature.is_32_bit else tf.int64
    if table.ndim == 1:
        digits = tf.argmax(scores, axis=1, output_type=dtype)
    else:
        # LiteRT Micro gathers no int32, and LiteRT would have to copy an int64 table to align it.
        offsets = (table - table[0]).astype("f4" if signature.is_32_bit else "i4")
        digits = tf.cast(tf.gather(offsets, tf.argmax(scores, axis=1, output_type=tf.int32)), dtype)
    return digits + table[0].tolist() if table[0].any() else digits
