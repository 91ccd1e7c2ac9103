"""The elementwise loss for a quantile head."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_duel.losses.base import LossOutput, NetworkOutputs, gather_action_atoms
from keras_duel.losses.huber import HuberLoss
from keras_duel.replay.buffer import Batch


@keras.saving.register_keras_serializable("keras_duel")
@dataclass
class QuantileLoss(HuberLoss):
    """Quantile regression (Dabney et al. 2018), added to the loss of the scalar TD error.

        u_ij = R + discount * sum_a pi(a | s') theta_target_j(s', a) - theta_i(s, action)
        L = mean_ij (tau_i - [u_ij < 0]) * u_ij,  with tau_i = (i + 1/2) / N

    Quantiles alone ignore an outcome that is rarer than 1 / (2 N), however large. The scalar loss
    moves the outermost quantile until their mean is the expected return.
    """

    def __call__(
        self, batch: Batch, outputs: NetworkOutputs, rewards: tf.Tensor, next_policy: tf.Tensor
    ) -> LossOutput:
        next_quantiles = tf.reduce_sum(next_policy[..., None] * outputs.target_next.support, axis=1)
        targets = rewards[:, None] + batch.discounts[:, None] * next_quantiles
        quantiles = gather_action_atoms(outputs.online.support, batch.actions)
        count = quantiles.shape[1]
        fractions = (tf.range(count, dtype=tf.float32) + 0.5) / count
        # The N x N terms are reduced before the gradient passes through them.
        is_below = tf.cast(targets[:, :, None] < quantiles[:, None, :], tf.float32)
        slopes = tf.reduce_mean(is_below, axis=1) - fractions
        offsets = tf.reduce_mean((fractions - is_below) * targets[:, :, None], axis=1)
        pinball_loss = tf.reduce_mean(slopes * quantiles + offsets, axis=1)
        scalar = super().__call__(batch, outputs, rewards, next_policy)
        return scalar._replace(per_sample_loss=scalar.per_sample_loss + pinball_loss)
