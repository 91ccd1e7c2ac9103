"""The types and tensor helpers that all losses share."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple

import tensorflow as tf

from keras_duel.networks.heads import QNetworkOutputs

OPTIONAL_OUTPUTS = "online_next", "target", "target_next"


class NetworkOutputs(SimpleNamespace):
    """The forward passes of one update. `online` has a gradient, and is always present.

    Their values are normalised, as `batch.rewards` are, so a loss works in any reward units.

    Attributes:
        value_scale: The reward units in one normalised unit, as a scalar.
        online: The online network on `batch.observations`, in training mode.
        online_perturbed: The online network on the result of the loss's `perturb_observations`.
        online_next: The online network on `batch.next_observations`.
        target: The target network on `batch.observations`.
        target_next: The target network on `batch.next_observations`.
    """

    def __getattr__(self, name: str) -> QNetworkOutputs:
        raise AttributeError(
            f"outputs.{name} was not computed. required_outputs must list each of "
            f"{OPTIONAL_OUTPUTS} that the loss reads. Available: {list(vars(self))}."
        )


class LossOutput(NamedTuple):
    """The result of a loss for one batch.

    Attributes:
        per_sample_loss: `(batch,)`, unweighted. The learner applies the importance weights.
        priorities: `(batch,)` errors, whose magnitudes become the replay priorities.
        metrics: Tensors by name. The mean of each is logged.
        td_errors: `(batch,)`, whose mean magnitude is logged as `td_error`; None is `priorities`.
    """

    per_sample_loss: tf.Tensor
    priorities: tf.Tensor
    metrics: Mapping[str, tf.Tensor] = {}
    td_errors: tf.Tensor | None = None


def check_rank(rank: int, **tensors: tf.Tensor | None) -> None:
    """Rejects tensors of another rank, which would broadcast silently. None is skipped."""
    for name, tensor in tensors.items():
        if tensor is not None and len(tensor.shape) != rank:
            raise ValueError(
                f"{name} must have rank {rank}, with the batch as its first axis. Received shape "
                f"{tuple(tensor.shape)}."
            )


def compute_masked_argmax(q_values: tf.Tensor, masks: tf.Tensor | None) -> tf.Tensor:
    """Returns the index `(batch,)` of the best allowed action, for `(batch, actions)` inputs."""
    check_rank(2, q_values=q_values, masks=masks)
    if masks is not None:
        q_values = tf.where(masks, q_values, q_values.dtype.min)
    return tf.argmax(q_values, axis=-1, output_type=tf.int32)


def gather_action_values(q_values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns Q(s, a) `(batch,)`, for `q_values` `(batch, actions)` and `actions` `(batch,)`."""
    check_rank(2, q_values=q_values)
    check_rank(1, actions=actions)
    return tf.reduce_sum(q_values * tf.one_hot(actions, q_values.shape[-1]), axis=-1)


def gather_action_atoms(atoms: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns `(batch, atoms)`, for `atoms` `(batch, actions, atoms)` and `actions` `(batch,)`."""
    check_rank(3, atoms=atoms)
    return tf.reduce_sum(atoms * tf.one_hot(actions, atoms.shape[1])[..., None], axis=1)
