"""The compiled functions of a learner, which follow the freezing and unfreezing of layers."""

import functools

import numpy as np
import tensorflow as tf

from keras_duel.compilation.cache_keys import compute_cache_key
from keras_duel.compilation.execution import select_execution
from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.network import NetworkRunner
from keras_duel.compilation.update_loop import compile_update_loop
from keras_duel.learners.state import TrainingState
from keras_duel.learners.train_step import TrainStep
from keras_duel.losses.conservative import ConservativeLoss
from keras_duel.networks.freezing import find_freezable_parts


class CompiledStep:
    def __init__(self, state: TrainingState) -> None:
        self._state, spec = state, state.env_spec.observations
        execution = select_execution(state.q_network, spec, state.config.precision)
        self.network = NetworkRunner(state.q_network, spec, execution)
        self._optimizer = state.optimizer.keras_optimizer
        self._optimizer_variables = [variable.value for variable in self._optimizer.variables]
        self._variables = self.network.variables + self._optimizer_variables
        self._freezable_parts = list(find_freezable_parts(state.model).values())
        self._update_loops: dict[tuple[bool, ...], CompiledFunction] = {}

    def compile(self, is_conservative: bool) -> CompiledFunction:
        """Returns the update loop for the layers that are trainable now."""
        state, config = self._state, self._state.config
        flags = is_conservative, *(x.trainable for x in self._freezable_parts)
        if flags not in self._update_loops:
            network = NetworkRunner(state.q_network, self.network.spec, self.network.execution)
            if not network.trainable_weights:
                raise ValueError("Every weight of the model is frozen. Set a layer's trainable.")
            target_weights = state.target_network.weights
            loss = ConservativeLoss(state.loss) if is_conservative else state.loss
            indices = np.zeros((1, config.batch_size), np.int64)
            settings = state.augmentation, config.batch_size, config.max_grad_norm
            self._update_loops[flags] = compile_update_loop(
                TrainStep(network, target_weights, loss, self._optimizer, *settings),
                network,
                state.replay.gather_batch(indices, conservatism=is_conservative),
                target_weights + self._optimizer_variables,
                compute_cache_key(loss, self._optimizer, repr(settings)),
            )
        return self._update_loops[flags]

    def run(
        self, batches: list[tf.Tensor], start: int, stop: int, is_conservative: bool
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Runs the updates `start:stop`. Returns the feedback and the sum of each metric."""
        update_loop = self.compile(is_conservative)
        feedback, *sums = (
            x.numpy() for x in update_loop(*batches, tf.constant(start), tf.constant(stop))
        )
        names = sorted(update_loop.concrete.structured_outputs[1])
        return feedback, dict(zip(names, map(float, sums), strict=True))

    @functools.cached_property
    def read_variables(self) -> CompiledFunction:
        """Returns the model's and the optimizer's variables. TensorFlow copies them on write."""
        return CompiledFunction(
            lambda: list(map(tf.convert_to_tensor, self._variables)),
            xla=False,
            variables=self._variables,
            cache_key=("read", *((v.dtype, *v.shape) for v in self._variables)),
        )

    def assign_variables(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    @functools.cached_property
    def _polyak_update(self) -> CompiledFunction:
        return self._state.target_network.compile_polyak_update(self.network)

    def update_target_network(self, tau: float) -> None:
        if self._state.config.tau == 1:
            self._state.target_network.copy_online_weights()
        else:
            self._polyak_update(tf.constant(tau))
