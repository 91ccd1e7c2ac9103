"""Float32 Q-values and greedy actions from the current online weights."""

import copy
import functools
from typing import Self

import numpy as np

from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.network import Execution, NetworkRunner
from keras_duel.compilation.numpy_function import NumpyFunction, create_numpy_q_function
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.divergence import DivergedError, check_finite_weights
from keras_duel.specs.action_selection import select_greedy_actions
from keras_duel.specs.environment import EnvironmentSpec

_MAX_BATCH_BYTES = 4 << 20
_MAX_BATCH_ACTIVATIONS = 8 << 20
_MAX_BATCH_SIZE = 4_096


class Policy:
    """Compiled inference for any batch size."""

    def __init__(self, q_network: QNetwork, env_spec: EnvironmentSpec) -> None:

        self._model, spec = q_network.model, env_spec.observations
        # Outside a training loop XLA is as fast as oneDNN at convolutions, and cheaper to call.
        self._network = NetworkRunner(q_network, spec, Execution())
        self._q_function: CompiledFunction | NumpyFunction = self._network.compile_q_function()
        self._numpy_functions: dict[int, NumpyFunction | None] = {}
        activation_count = env_spec.count_activations(q_network.atom_count)
        fitting_rows = max(
            min(_MAX_BATCH_BYTES // spec.nbytes, _MAX_BATCH_ACTIVATIONS // activation_count),
            2,
        )
        self._max_batch_size = min(_MAX_BATCH_SIZE, 1 << fitting_rows.bit_length() - 1)

    def freeze(self, row_count: int) -> Self:
        """Returns a policy that is faster on that many rows, until the weights next change."""
        if row_count not in self._numpy_functions:
            self._numpy_functions[row_count] = create_numpy_q_function(self._network, row_count)
        frozen = copy.copy(self)
        if function := self._numpy_functions[row_count]:
            function.refresh()
            frozen._q_function = function
        return frozen

    def _run_in_batches(
        self, function: CompiledFunction | NumpyFunction, arrays: list[np.ndarray]
    ) -> np.ndarray:
        row_count, limit = len(arrays[0]), self._max_batch_size
        if row_count > limit:
            chunks = ([x[i : i + limit] for x in arrays] for i in range(0, row_count, limit))
            return np.concatenate([self._run_in_batches(function, chunk) for chunk in chunks])
        # XLA compiles once for each batch size, so batches are padded to a power of two.
        if function.uses_xla and row_count & (row_count - 1):
            rows = np.arange(1 << row_count.bit_length()) % row_count
            arrays = [x[rows] for x in arrays]
        return function.compute_first_output(arrays)[:row_count]

    @functools.cached_property
    def _distribution_function(self) -> CompiledFunction:
        return self._network.compile_distribution_function()

    def compute_distributions(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Returns `(batch, 2, actions, atoms)`: the ascending support, and its probabilities."""
        return self._run_in_batches(self._distribution_function, arrays)

    def compute_q_values(self, arrays: list[np.ndarray]) -> np.ndarray:
        q_values = self._run_in_batches(self._q_function, arrays)
        if np.count_nonzero(q_values != q_values):
            check_finite_weights(self._model)
            raise DivergedError("The Q-values are NaN, although the model's weights are finite.")
        return q_values

    def __call__(
        self, arrays: list[np.ndarray], masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the greedy action indices and the Q-values."""
        q_values = self.compute_q_values(arrays)
        return select_greedy_actions(q_values, masks), q_values
