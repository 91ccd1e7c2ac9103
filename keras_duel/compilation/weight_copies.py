"""Copies of the online weights: the target network and the actor's snapshot."""

import functools
from collections.abc import Callable, Mapping

import keras
import numpy as np
import tensorflow as tf

from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.network import NetworkRunner
from keras_duel.compilation.numpy_function import NumpyFunction, create_numpy_q_function
from keras_duel.utils.stateful import State, Stateful


class VariableGroup(Stateful):
    """Checkpoints variables by name."""

    def __init__(self, variables: Mapping[str, tf.Variable | keras.Variable]) -> None:
        self.variables = variables

    def get_state(self) -> State:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def set_state(self, state: State) -> None:
        if mismatched := state.keys() ^ self.variables.keys():
            raise ValueError(
                f"variables do not match the model and optimizer: {sorted(mismatched)}"
            )
        for name, variable in self.variables.items():
            variable.assign(state[name])


class TargetNetwork(VariableGroup):
    """The weights of the target network, initially equal to `online_weights`."""

    def __init__(self, online_weights: Mapping[str, keras.Variable]) -> None:
        self._online_weights = [weight.value for weight in online_weights.values()]
        self.weights = [tf.Variable(weight, trainable=False) for weight in self._online_weights]
        super().__init__(dict(zip(online_weights, self.weights, strict=True)))

    def get_both_copies(self, online_weight: keras.Variable) -> tuple[tf.Variable, tf.Variable]:
        """Returns an online weight and the target network's copy of it."""
        index = list(map(id, self._online_weights)).index(id(online_weight.value))
        return self._online_weights[index], self.weights[index]

    @functools.cached_property
    def copy_online_weights(self) -> CompiledFunction:
        def assign_weights() -> None:
            for target, online in zip(self.weights, self._online_weights, strict=True):
                target.assign(online)

        return CompiledFunction(
            assign_weights,
            xla=False,
            variables=self.weights + self._online_weights,
            cache_key=("assign_weights", *((x.dtype, *x.shape) for x in self.weights)),
        )

    def compile_polyak_update(self, network: NetworkRunner) -> CompiledFunction:
        """Compiles `target += tau * (online - target)`, as a function of the scalar `tau`."""

        def polyak_update(tau: tf.Tensor) -> None:
            for target, online in zip(self.weights, self._online_weights, strict=True):
                if target.dtype.is_floating:
                    online = tf.where(tau == 1, online, target + tau * (online - target))
                target.assign(online)

        return CompiledFunction(
            polyak_update,
            np.float32(1),
            xla=network.execution.compiler != "none",
            variables=self.weights + self._online_weights,
            cache_key=("polyak_update", *network.cache_key),
        )


class WeightSnapshot:
    """A copy of the online weights that stays constant while the learner updates them."""

    def __init__(self, network: NetworkRunner, row_count: int) -> None:
        """`row_count` is the size of the largest batch."""
        self._is_noisy = network.q_network.is_noisy
        self._q_function: CompiledFunction | NumpyFunction
        self.refresh: Callable[[], object]
        if not self._is_noisy and (function := create_numpy_q_function(network, row_count)):
            self._q_function, self.refresh = function, function.refresh
            return
        copies = [tf.Variable(value, trainable=False) for value in network.read_weights()]

        def copy_weights() -> None:
            for variable, value in zip(copies, network.read_weights(), strict=True):
                variable.assign(value)

        self.refresh = CompiledFunction(
            copy_weights,
            xla=network.execution.compiler == "hybrid",
            variables=copies + network.variables,
            cache_key=("copy_weights", *network.cache_key),
        )
        self._q_function = network.compile_q_function(copies, self._is_noisy)

    def compute_q_values(self, arrays: list[np.ndarray], seed: int) -> np.ndarray:
        """Uses the copied weights. `seed` determines their noise, which differs between rows."""
        seeds = [np.array([seed % 2**31, 0], np.int32)] if self._is_noisy else []
        return self._q_function.compute_first_output(arrays + seeds)
