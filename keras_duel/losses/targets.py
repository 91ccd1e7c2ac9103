"""Target functions. Each returns the reward and the policy that the target bootstraps with."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_duel.losses.base import NetworkOutputs, compute_masked_argmax
from keras_duel.replay.buffer import Batch
from keras_duel.utils.serializable import Serializable


@keras.saving.register_keras_serializable("keras_duel")
@dataclass
class GreedyTarget(Serializable):
    """Bootstraps from the best allowed action a* of the next state.

        DQN (Mnih et al. 2015):                a* = argmax_a Q_target(s', a)
        Double DQN (van Hasselt et al. 2016):  a* = argmax_a Q_online(s', a)

    Args:
        double: Select a* with the online network.
    """

    double: bool = True

    @property
    def required_outputs(self) -> tuple[str, ...]:
        return ("online_next",) if self.double else ("target_next",)

    def __call__(self, batch: Batch, outputs: NetworkOutputs) -> tuple[tf.Tensor, tf.Tensor]:
        q_values = (outputs.online_next if self.double else outputs.target_next).q_values
        actions = compute_masked_argmax(q_values, batch.next_masks)
        return batch.rewards, tf.one_hot(actions, q_values.shape[-1])
