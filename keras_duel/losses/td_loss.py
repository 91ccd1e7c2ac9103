"""The loss of one batch, as a pure function of tensors."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

import keras
import tensorflow as tf

from keras_duel.config.rules import Requires
from keras_duel.config.settings import Config
from keras_duel.losses.base import OPTIONAL_OUTPUTS, LossOutput, NetworkOutputs, check_rank
from keras_duel.losses.categorical import CategoricalLoss
from keras_duel.losses.huber import HuberLoss
from keras_duel.losses.munchausen import MunchausenTarget
from keras_duel.losses.quantile import QuantileLoss
from keras_duel.losses.targets import GreedyTarget
from keras_duel.replay.buffer import Batch
from keras_duel.utils.serializable import Serializable

type TargetFunction = Callable[[Batch, NetworkOutputs], tuple[tf.Tensor, tf.Tensor]]
type ElementwiseLoss = Callable[[Batch, NetworkOutputs, tf.Tensor, tf.Tensor], LossOutput]
type Regularizer = Callable[[Batch, NetworkOutputs], tf.Tensor]

_PART_NAMES = "target_fn", "elementwise_loss", "regularizer"


@keras.saving.register_keras_serializable("keras_duel")
class TDLoss(Serializable):
    """A temporal-difference loss. Pass other parts, or subclass it and override `__call__`.

    The loss is traced once into the compiled train step, so it must use `keras.ops` or TensorFlow
    ops. It is saved with the run as a custom Keras object. docs/architecture.md lists the fields
    of `batch` and `outputs`.

    Args:
        target_fn: `(batch, outputs) -> (rewards, next_policy)`: the rewards `(batch,)`, and the
            probabilities `(batch, actions)` of the next action. None follows `double` and
            `munchausen`.
        elementwise_loss: `(batch, outputs, rewards, next_policy) -> TDLoss.Output`, which compares
            the online network with that target. None follows `head_type` and `huber_delta`.
        regularizer: `(batch, outputs) -> (batch,)`, added to the loss and not to the priorities.

    Attributes:
        required_outputs: The forward passes to run besides `outputs.online`: any of
            `"online_next"`, `"target"` and `"target_next"`. It is the union of the parts'
            `required_outputs`; a part without that attribute gets all three.
        perturb_observations: None, or a function of a batch of encoded observations. The online
            network's outputs on its result are `outputs.online_perturbed`, with a gradient.
        Output: The result type, `(per_sample_loss, priorities, metrics={})`.

    Example:
        def penalize_large_q(batch, outputs):
            return 1e-4 * keras.ops.mean(outputs.online.q_values**2, axis=1)

        agent = Agent("CartPole-v1", loss=TDLoss(regularizer=penalize_large_q))
    """

    Output = LossOutput
    # Class attributes, so that a subclass need not call this constructor.
    target_fn: TargetFunction | None = None
    elementwise_loss: ElementwiseLoss | None = None
    regularizer: Regularizer | None = None
    perturb_observations: Callable[[Any], Any] | None = None

    def __init__(
        self,
        target_fn: TargetFunction | None = None,
        elementwise_loss: ElementwiseLoss | None = None,
        regularizer: Regularizer | None = None,
    ) -> None:
        self.target_fn, self.elementwise_loss = target_fn, elementwise_loss
        self.regularizer = regularizer

    @functools.cached_property
    def required_outputs(self) -> tuple[str, ...]:
        parts = filter(None, (*self._get_parts(Config()), self.regularizer))
        return tuple({x for p in parts for x in getattr(p, "required_outputs", OPTIONAL_OUTPUTS)})

    @property
    def scale_exponent(self) -> int:
        """The power of the reward scale that converts the logged loss to reward units."""
        return getattr(self.elementwise_loss, "scale_exponent", 2)

    def _get_parts(self, config: Config) -> tuple[TargetFunction, ElementwiseLoss]:
        target_fn = MunchausenTarget() if config.munchausen else GreedyTarget(config.double)
        losses: dict[str, ElementwiseLoss] = {
            "scalar": HuberLoss(config.huber_delta),
            "quantile": QuantileLoss(config.huber_delta),
            "categorical": CategoricalLoss(),
        }
        return self.target_fn or target_fn, self.elementwise_loss or losses[config.head_type]

    def fill_defaults(self, config: Config) -> Self:
        """Returns a copy with built-in parts instead of those that are None. The agent calls this.

        Args:
            config: The settings that describe the built-in parts.
        """
        loss = copy.copy(self)
        loss.target_fn, loss.elementwise_loss = self._get_parts(config)
        return loss

    def __call__(self, batch: Batch, outputs: NetworkOutputs) -> LossOutput:
        """Returns the unweighted loss and the priority of each transition.

        Args:
            batch: The transitions of one update, as tensors.
            outputs: The forward passes, each with `q_values` `(batch, actions)`.
        """
        target_fn, elementwise_loss = self._get_parts(Config())
        rewards, next_policy = map(tf.stop_gradient, target_fn(batch, outputs))
        check_rank(1, rewards=rewards)
        check_rank(2, next_policy=next_policy)
        result = LossOutput(*elementwise_loss(batch, outputs, rewards, next_policy))
        if self.regularizer is None:
            return result
        penalty = self.regularizer(batch, outputs)
        check_rank(1, per_sample_loss=result.per_sample_loss, regularizer=penalty)
        return result._replace(per_sample_loss=result.per_sample_loss + penalty)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, including parts passed through `**kwargs`."""
        config = super().get_config()
        if inspect.getfullargspec(type(self)).varkw:
            config |= {name: getattr(self, name) for name in _PART_NAMES}
        return config


def get_preconditions(loss: TDLoss) -> dict[Requires, bool]:
    """Returns which built-in parts a loss uses, and hence which settings have an effect."""
    uses_parts = type(loss).__call__ is TDLoss.__call__
    return {
        Requires.BUILT_IN_TARGET: uses_parts and loss.target_fn is None,
        Requires.BUILT_IN_ELEMENTWISE_LOSS: uses_parts and loss.elementwise_loss is None,
    }
