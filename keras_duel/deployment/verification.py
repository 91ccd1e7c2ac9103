"""Compares an export with the model that it came from."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.inference.runner import Runner, run_in_batches
from keras_duel.inference.signature import NamedArrays
from keras_duel.networks.adapter import QNetwork
from keras_duel.specs.action_selection import compute_action_gaps, select_greedy_actions
from keras_duel.specs.environment import EnvironmentSpec

_BATCH_SIZE = 64
#: By `quantize`, as a fraction of the largest |Q|. For a quantized export it bounds the mean error,
#: because a state outside the calibrated range may have a large error in a correct export.
_Q_TOLERANCES = {None: 1e-4, "float16": 0.01, "dynamic": 0.1, "int8": 0.1}
# The mean action gap, as a fraction of a uniformly random policy's. Unlike the tolerance for Q, it
# does not grow with an offset in the rewards.
_FLOAT_GAP_TOLERANCE, _QUANTIZED_GAP_TOLERANCE = 0.01, 0.25


class ExportMismatchError(RuntimeError):
    """The outputs of an export differ from those of its model."""


class Reference(NamedTuple):
    """The model's outputs for a batch.

    Attributes:
        q_values: In reward units.
        scores: Normalised Q-values, whose gaps a large reward offset does not round away.
        value_scale: The reward units in one normalised unit.
    """

    q_values: np.ndarray
    scores: np.ndarray
    value_scale: float


def compute_reference(
    q_network: QNetwork, env_spec: EnvironmentSpec, arrays: list[np.ndarray]
) -> Reference:
    """Runs the model eagerly on the CPU, because a GPU rounds float32 products to TF32."""
    q_values, scores = [], []
    with tf.device("/CPU:0"), use_dtype_policy(q_network.model, "float32"):
        for start in range(0, len(arrays[0]), _BATCH_SIZE):
            batch = env_spec.observations.pack_arrays([x[start:][:_BATCH_SIZE] for x in arrays])
            normalized = q_network.forward(q_network.encode(batch), training=False)
            scores.append(normalized.q_values)
            q_values.append(normalized.denormalize(q_network.scale).q_values)
    return Reference(np.concatenate(q_values), np.concatenate(scores), q_network.get_value_scale())


def run_export(runner: Runner, inputs: NamedArrays) -> NamedArrays:
    """Runs the first state alone and the rest in batches, so both kinds of call are checked."""
    first = runner({name: array[:1] for name, array in inputs.items()})
    outputs = run_in_batches(runner, inputs, _BATCH_SIZE)
    return {name: np.concatenate([first[name], array[1:]]) for name, array in outputs.items()}


def compare_outputs(
    q_values: np.ndarray,
    action_indices: np.ndarray,
    reference: Reference,
    masks: np.ndarray | None,
    quantize: str | None,
) -> tuple[float, float]:
    """Returns the largest Q error and the fraction of equal actions, or raises on a mismatch."""

    def check_error(subject: str, error: float, tolerance: float) -> None:
        if not error <= tolerance:
            fix = "Use a more precise quantize mode, or calibration states like those seen in use."
            raise ExportMismatchError(
                f"The export's {subject} differ from the model's: error={error:.3g}, "
                f"tolerance={tolerance:.3g}, quantize={quantize!r}. Nothing was written. "
                + (fix if quantize else "Check for a layer that is random at inference.")
            )

    errors = np.abs(q_values - reference.q_values)
    magnitude = max(float(np.abs(reference.q_values).max()), reference.value_scale)
    q_error = errors.mean() if quantize else errors.max()
    check_error("Q-values", q_error, _Q_TOLERANCES[quantize] * magnitude)

    if masks is not None and not masks[np.arange(len(masks)), action_indices].all():
        raise ExportMismatchError("The export selected a forbidden action. Nothing was written.")
    scores, is_allowed = reference.scores.astype(np.float64), True if masks is None else masks
    gap = compute_action_gaps(scores, masks, action_indices).mean()
    best_scores = scores.max(axis=1, where=is_allowed, initial=-np.inf)
    random_gap = np.mean(best_scores - scores.mean(axis=1, where=is_allowed))
    fraction = _QUANTIZED_GAP_TOLERANCE if quantize else _FLOAT_GAP_TOLERANCE
    rounding = np.finfo(np.float32).eps * np.abs(scores).max()
    check_error("actions", gap, fraction * random_gap + rounding)
    return float(errors.max()), float(
        np.mean(action_indices == select_greedy_actions(scores, masks))
    )
