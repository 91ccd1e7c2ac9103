"""The elementwise loss for a head that outputs scalar Q-values."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_duel.losses.base import LossOutput, NetworkOutputs, gather_action_values
from keras_duel.replay.buffer import Batch
from keras_duel.utils.serializable import Serializable


@keras.saving.register_keras_serializable("keras_duel")
@dataclass
class HuberLoss(Serializable):
    """The Huber loss of the TD error e, whose gradient is e clipped to ±delta (Mnih et al. 2015).

        e = R + discount * sum_a pi(a | s') Q_target(s', a) - Q(s, action)
        L = e^2 / 2 if |e| <= delta, else delta * (|e| - delta / 2)

    Args:
        delta: The TD error, in reward units, at which the loss changes from quadratic to linear.
            With None it never does, and Q is the expected return.
    """

    delta: float | None = None
    required_outputs = ("target_next",)

    def __call__(
        self, batch: Batch, outputs: NetworkOutputs, rewards: tf.Tensor, next_policy: tf.Tensor
    ) -> LossOutput:
        next_values = tf.reduce_sum(outputs.target_next.q_values * next_policy, axis=-1)
        targets = rewards + batch.discounts * next_values
        errors = tf.abs(targets - gather_action_values(outputs.online.q_values, batch.actions))
        clipped = tf.minimum(errors, self.delta / outputs.value_scale) if self.delta else errors
        return LossOutput(clipped * (errors - 0.5 * clipped), errors)
