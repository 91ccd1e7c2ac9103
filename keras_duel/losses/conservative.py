"""Keeps a policy that learns from logs to the actions that they support."""

from typing import Any

import keras
import tensorflow as tf

from keras_duel.losses.base import LossOutput, NetworkOutputs, gather_action_values
from keras_duel.losses.td_loss import TDLoss
from keras_duel.replay.buffer import Batch

#: In normalised rewards. A lower one leaves unlogged actions too close to the best logged one.
TEMPERATURE = 0.1
# One sample in this many is repeated at this multiple of its distance from the batch's mean.
_DISTANT_STRIDE, _DISTANT_FACTOR = 4, 4.0


@keras.saving.register_keras_serializable("keras_duel")
class ConservativeLoss(TDLoss):
    """Adds the penalty of conservative Q-learning (Kumar et al. 2020) to another loss.

        penalty = weight * (temperature * logsumexp(Q(s, .) / temperature) - Q(s, action))

    It lowers Q for an allowed action that the policy prefers more often than the logs take it. Q is
    normalised, so the weight, `batch.conservatism`, is in units of the typical reward.

    The penalty also applies to states far outside the logs, each with the action of the logged
    state in its direction. Without that, a policy that once leaves the logs may never return.
    """

    def __init__(self, loss: TDLoss) -> None:
        self.loss, self.required_outputs = loss, loss.required_outputs
        self.perturb_observations = _extrapolate_observations

    def __call__(self, batch: Batch, outputs: NetworkOutputs) -> LossOutput:
        result = LossOutput(*self.loss(batch, outputs))
        penalty = _compute_penalty(outputs.online.q_values, batch, slice(None))
        rows = slice(None, None, _DISTANT_STRIDE)
        distant_penalty = _compute_penalty(outputs.online_perturbed.q_values, batch, rows)
        penalty += tf.reduce_mean(distant_penalty) / _DISTANT_STRIDE
        return result._replace(per_sample_loss=result.per_sample_loss + penalty)


def _compute_penalty(q_values: tf.Tensor, batch: Batch, rows: slice) -> tf.Tensor:
    logits = q_values / TEMPERATURE
    if batch.masks is not None:
        logits = tf.where(batch.masks[rows], logits, tf.float32.min)
    soft_maximum = TEMPERATURE * tf.reduce_logsumexp(logits, axis=1)
    gaps = soft_maximum - gather_action_values(q_values, batch.actions[rows])
    return batch.conservatism[rows] * gaps


def _extrapolate_observations(encoded: Any) -> Any:
    def extrapolate(values: tf.Tensor) -> tf.Tensor:
        rows = values[::_DISTANT_STRIDE]
        if not values.dtype.is_floating:
            return rows
        mean = tf.reduce_mean(values, axis=0)
        return mean + _DISTANT_FACTOR * (rows - mean)

    return tf.nest.map_structure(extrapolate, encoded)
