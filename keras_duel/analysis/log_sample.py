"""Converts between a replay buffer's observations and the vectors that `LogSimulator` takes."""

import numpy as np

from keras_duel.analysis.evaluation import PolicyFunction
from keras_duel.analysis.log_simulator import LoggedTransitions, StatePolicy
from keras_duel.analysis.logged_episodes import LoggedEpisodes
from keras_duel.replay.storage import RingStorage
from keras_duel.specs.observations import ObservationSpec

_MAX_TRANSITIONS, _MAX_STATE_VALUES, _MAX_STARTS = 200_000, 1 << 24, 5_000
# Two states in different categories are as far apart as with a number that differs by 2 deviations.
_CATEGORY_VALUE = np.float32(2**0.5)


class LogSample:
    """A bounded sample of the logs.

    Attributes:
        indices: For each of `transitions`, its index into the `LoggedEpisodes`.
    """

    def __init__(self, storage: RingStorage, spec: ObservationSpec, logs: LoggedEpisodes) -> None:
        rng, limit = np.random.default_rng(0), _MAX_STATE_VALUES // spec.encoded_size
        self.indices = rng.permutation(len(logs.rows))[: min(limit, _MAX_TRANSITIONS)]
        rows = logs.rows[self.indices]
        starts = rng.permutation(logs.rows[logs.times == 0])[:_MAX_STARTS]
        ends = storage.get_next_indices(rows)
        state_rows = np.unique(np.concatenate([starts, rows, ends]))
        self._arrays, self._masks = (
            storage.get_observations(state_rows),
            storage.get_masks(state_rows),
        )
        self._numeric_leaves = [i for i, leaf in enumerate(spec.leaves) if not leaf.categories]
        flat = [x.reshape(len(x), -1) for x in self._arrays]
        numbers = np.hstack(
            [np.zeros((len(state_rows), 0)), *(flat[i] for i in self._numeric_leaves)]
        )
        self._mean, self._deviation = numbers.mean(axis=0), numbers.std(axis=0)
        columns = [
            ((numbers - self._mean) / np.where(self._deviation, self._deviation, 1)).astype("f4")
        ]
        for leaf, values in zip(spec.leaves, flat, strict=True):
            if leaf.categories:
                columns += [_CATEGORY_VALUE * (x[:, None] == np.unique(x)) for x in values.T]
        self.transitions = LoggedTransitions(
            np.hstack(columns),
            len(self._mean),
            np.searchsorted(state_rows, starts),
            np.searchsorted(state_rows, rows),
            np.searchsorted(state_rows, ends),
            storage.actions[ends],
            logs.rewards[self.indices],
            logs.terminal[self.indices],
        )

    def adapt_policy(self, policy: PolicyFunction) -> StatePolicy:
        """A simulated state has the categories and the mask of the logged state it derives from."""

        def select_actions(states: np.ndarray, origins: np.ndarray) -> np.ndarray:
            numbers = self._mean + self._deviation * states[:, : len(self._mean)]
            arrays = [x[origins] for x in self._arrays]
            for array in map(arrays.__getitem__, self._numeric_leaves):
                values, numbers = np.split(numbers, [array[0].size], axis=1)
                array[:] = (values if array.dtype.kind == "f" else values.round()).reshape(
                    array.shape
                )
            return policy(arrays, None if self._masks is None else self._masks[origins])[0]

        return select_actions
