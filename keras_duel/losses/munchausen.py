"""The target function of Munchausen DQN."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_duel.config.settings import MUNCHAUSEN_WEIGHT
from keras_duel.losses.base import NetworkOutputs, gather_action_values
from keras_duel.replay.buffer import Batch
from keras_duel.utils.serializable import Serializable

_TEMPERATURE = 0.03


@keras.saving.register_keras_serializable("keras_duel")
@dataclass
class MunchausenTarget(Serializable):
    """Adds the log-policy to the reward, and bootstraps softly (Vieillard et al. 2020).

        pi = softmax(Q_target / tau) over the allowed actions
        R' = R + alpha * clip(tau * ln pi(action | s), -1, 0) + discount * tau * H(pi(. | s'))

    tau is 0.03 and alpha 0.9, in normalised rewards.
    """

    required_outputs = "target", "target_next"

    def __call__(self, batch: Batch, outputs: NetworkOutputs) -> tuple[tf.Tensor, tf.Tensor]:
        log_policy = _compute_log_policy(outputs.target.q_values, batch.masks)
        bonus = tf.maximum(_TEMPERATURE * gather_action_values(log_policy, batch.actions), -1)
        next_log_policy = _compute_log_policy(outputs.target_next.q_values, batch.next_masks)
        next_policy = tf.exp(next_log_policy)
        entropy = -tf.reduce_sum(next_policy * next_log_policy, axis=1)
        rewards = batch.rewards + MUNCHAUSEN_WEIGHT * bonus
        return rewards + batch.discounts * _TEMPERATURE * entropy, next_policy


def _compute_log_policy(q_values: tf.Tensor, masks: tf.Tensor | None) -> tf.Tensor:
    logits = q_values / _TEMPERATURE
    # A finite constant, because -inf times a probability of 0 is NaN.
    return tf.nn.log_softmax(logits if masks is None else tf.where(masks, logits, -1e30))
