"""The elementwise loss for a categorical head."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_duel.losses.base import LossOutput, NetworkOutputs, gather_action_atoms
from keras_duel.losses.huber import HuberLoss
from keras_duel.replay.buffer import Batch
from keras_duel.utils.serializable import Serializable


@keras.saving.register_keras_serializable("keras_duel")
@dataclass
class CategoricalLoss(Serializable):
    """The KL divergence from the projected target distribution (Bellemare et al. 2017).

    The target's atoms z move to R + discount * z. The divergence is also the priority.
    """

    required_outputs = ("target_next",)
    scale_exponent = 0

    def __call__(
        self, batch: Batch, outputs: NetworkOutputs, rewards: tf.Tensor, next_policy: tf.Tensor
    ) -> LossOutput:
        atoms = tf.stop_gradient(outputs.online.support[0, 0])
        next_probabilities = tf.nn.softmax(outputs.target_next.logits)
        targets = project_onto_support(
            rewards[:, None] + batch.discounts[:, None] * outputs.target_next.support[:, 0],
            tf.reduce_sum(next_policy[..., None] * next_probabilities, axis=1),
            atoms,
        )
        logits = gather_action_atoms(outputs.online.logits, batch.actions)
        terms = tf.math.xlogy(targets, targets) - targets * tf.nn.log_softmax(logits)
        divergence = loss = tf.reduce_sum(terms, axis=1)
        scalar = HuberLoss()(batch, outputs, rewards, next_policy)
        if batch.conservatism is not None:
            # The penalty is weighed against the squared TD error. The divergence alone would let
            # it move Q far, by way of improbable distant atoms.
            loss += scalar.per_sample_loss
        return LossOutput(loss, divergence, td_errors=scalar.priorities)


def project_onto_support(
    returns: tf.Tensor, probabilities: tf.Tensor, atoms: tf.Tensor
) -> tf.Tensor:
    """Splits each probability between the two atoms around its return, which keeps the mean.

    Args:
        returns: `(batch, count)`. One outside the support goes to the nearest atom.
        probabilities: `(batch, count)`.
        atoms: `(atom_count,)`, ascending.
    """
    fractions = (returns[:, :, None] - atoms[:-1]) * (1 / (atoms[1:] - atoms[:-1]))
    mass_above = tf.reduce_sum(tf.clip_by_value(fractions, 0, 1) * probabilities[..., None], axis=1)
    return tf.nn.relu(
        tf.pad(mass_above, [[0, 0], [1, 0]], constant_values=1)
        - tf.pad(mass_above, [[0, 0], [0, 1]])
    )
