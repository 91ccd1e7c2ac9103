"""Samplers of transitions: uniform, proportional to the TD error, and rank-based."""

import numpy as np

from keras_duel.replay.storage import RingStorage, copy_rows
from keras_duel.replay.sum_tree import SumTree

_MIN_TD_ERROR = 1e-6


class UniformSampler:
    """Every transition is as likely as any other."""

    def __init__(self, storage: RingStorage) -> None:
        self.storage = storage

    def sample_index_batch(
        self, shape: tuple[int, int], beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns indices and importance weights, both `(updates, batch)`."""
        count = shape[0] * shape[1]
        indices = np.zeros(0, np.int64)
        while len(indices) < count:
            candidates = rng.integers(self.storage.filled_size, size=count + count // 4)
            indices = np.append(indices, candidates[self.storage.valid_mask[candidates]])
        return indices[:count].reshape(shape), np.ones(shape, np.float32)

    def on_storage_change(self, evicted_indices: np.ndarray, added_indices: np.ndarray) -> None:
        """Is called after transitions were evicted from or added to the storage."""

    def on_storage_growth(self, old_indices: np.ndarray) -> None:
        """Is called with the result of `RingStorage.grow`."""

    def update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Stores the absolute TD errors of the transitions that were just sampled."""

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Views of the state, to be saved or loaded into."""
        return {}

    def rebuild_priorities(self) -> None:
        """Recomputes the priorities from `get_arrays`, after loading or a change of settings."""


class ProportionalSampler(UniformSampler):
    """P is proportional to error ** alpha. New transitions get the maximum error so far."""

    def __init__(self, storage: RingStorage, alpha: float) -> None:
        super().__init__(storage)
        self.alpha = alpha
        self._tree = SumTree(storage.size)
        self._errors = np.zeros(storage.size, np.float32)
        self._max_error = np.ones(1, np.float32)

    def sample_index_batch(
        self, shape: tuple[int, int], beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        # One sample from each of `batch` segments of equal probability.
        prefix_sums = (np.arange(shape[1]) + rng.random(shape)) * (self._tree.total / shape[1])
        indices = self._tree.find(prefix_sums)
        priorities = self._tree.leaves[indices]
        weights = (priorities.min(axis=1, keepdims=True) / priorities) ** beta
        return indices, weights.astype(np.float32)

    def on_storage_change(self, evicted_indices: np.ndarray, added_indices: np.ndarray) -> None:
        self._errors[added_indices] = self._max_error
        self._tree.leaves[evicted_indices] = 0
        self._tree.leaves[added_indices] = self._compute_initial_priorities(len(added_indices))
        changed = np.append(evicted_indices, added_indices)
        self._tree.set(changed, self._tree.leaves[changed])

    def on_storage_growth(self, old_indices: np.ndarray) -> None:
        self._tree = SumTree(self.storage.size)
        self._errors = copy_rows(self._errors, old_indices, self.storage.size)
        self.rebuild_priorities()

    def update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        is_valid = self.storage.valid_mask[indices]
        indices, errors = indices[is_valid], np.maximum(errors[is_valid], _MIN_TD_ERROR)
        self._errors[indices] = errors
        self._max_error[0] = errors.max(initial=self._max_error[0])
        self._tree.set(indices, self._compute_priorities(errors))

    def _compute_initial_priorities(self, count: int) -> np.ndarray:
        return self._compute_priorities(self._max_error)

    def _compute_priorities(self, errors: np.ndarray) -> np.ndarray:
        return errors.astype(np.float64) ** self.alpha

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {
            "errors": self._errors[: self.storage.filled_size],
            "largest_error": self._max_error,
        }

    def rebuild_priorities(self) -> None:
        indices = np.flatnonzero(self.storage.valid_mask)
        # Transitions stored without priorities are treated as new.
        self._errors[indices[self._errors[indices] == 0]] = self._max_error
        self._tree.leaves[indices] = self._recompute_all_priorities(self._errors[indices])
        self._tree.rebuild()

    def _recompute_all_priorities(self, errors: np.ndarray) -> np.ndarray:
        return self._compute_priorities(errors)


class RankBasedSampler(ProportionalSampler):
    """P is proportional to rank ** -alpha. New transitions take the top ranks.

    All errors are sorted again once a quarter of them may have changed. In between, a replayed
    step takes the rank that its error would have had in the last sort.
    """

    def __init__(self, storage: RingStorage, alpha: float) -> None:
        super().__init__(storage, alpha)
        self._sorted_errors = np.zeros(0, np.float32)
        self._change_count = 0
        self._added_since_sample = 0

    def sample_index_batch(
        self, shape: tuple[int, int], beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if 4 * self._change_count > len(self._sorted_errors):
            self.rebuild_priorities()
        self._added_since_sample = 0
        return super().sample_index_batch(shape, beta, rng)

    def _compute_initial_priorities(self, count: int) -> np.ndarray:
        self._change_count += count
        self._added_since_sample += count
        return (self._added_since_sample - np.arange(count, dtype=float)[::-1]) ** -self.alpha

    def _compute_priorities(self, errors: np.ndarray) -> np.ndarray:
        self._change_count += len(errors)
        larger_count = len(self._sorted_errors) - np.searchsorted(
            self._sorted_errors, errors, side="right"
        )
        return (larger_count + 1.0) ** -self.alpha

    def _recompute_all_priorities(self, errors: np.ndarray) -> np.ndarray:
        order = np.argsort(errors)
        self._sorted_errors, self._change_count = errors[order], 0
        priorities = np.empty(len(errors))
        priorities[order] = np.arange(len(errors), 0.0, -1) ** -self.alpha
        return priorities
