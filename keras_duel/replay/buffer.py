"""The replay buffer: rows are added, and batches of n-step transitions are sampled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_duel.replay.correction import create_gap_correction
from keras_duel.replay.samplers import UniformSampler
from keras_duel.replay.storage import IDENTITY, ReplayRows, RewardTransform
from keras_duel.utils.stateful import Stateful

# Earlier checkpoints lack these, and zeros are right for their settings.
_FORMAT_3_ARRAYS = {"times", "action_gaps", "exploratory"}


class Batch(NamedTuple):
    """Transitions. Sampled arrays start with `(updates, batch)`; a loss sees `(batch,)` tensors.

    Attributes:
        observations: One array for each leaf of the observation space, before encoding.
        actions: int32 action indices.
        rewards: The discounted sum of up to n normalised rewards, corrected for exploration.
        discounts: gamma ** k after k rewards; 0 after termination, never after truncation.
        next_observations: The observations k steps later.
        masks: The actions allowed in `observations`, or None.
        next_masks: The actions allowed in `next_observations`, or None.
        weights: Importance weights; ones without prioritization.
        conservatism: The weight of the conservative penalty; None if learning is not conservative.
        seeds: int32 seeds for stateless random ops, which differ between samples and updates.
    """

    observations: list[Any]
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: list[Any]
    masks: Any
    next_masks: Any
    weights: Any
    conservatism: Any = None
    seeds: Any = None


class ReplayBuffer(Stateful):
    """Combines a storage, a sampler and the n-step return.

    The rows are too large to copy, so they are checkpointed by `get_arrays` and `load_chunks`.
    """

    state_attributes = ("rng",)

    def __init__(
        self,
        sampler: UniformSampler,
        n_steps: int,
        gamma: float,
        seed: Any,
        is_corrected: bool = False,
        gap_inflation: float = 0.0,
    ) -> None:
        self.is_corrected, self.gap_inflation = is_corrected, gap_inflation
        self.storage, self.sampler = sampler.storage, sampler
        self.n_steps, self.gamma = n_steps, gamma
        self.rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self.storage)

    def add(self, rows: ReplayRows) -> None:

        for start in range(0, len(rows.env_indices), self.storage.capacity):
            row_slice = slice(start, start + self.storage.capacity)
            chunk = ReplayRows(*(_slice_field(field, row_slice) for field in rows))
            self.sampler.on_storage_change(*self.storage.add(chunk))

    def grow(self, capacity: int) -> None:
        """Raises the capacity, and keeps every row. Indices that were sampled become invalid."""
        self.sampler.on_storage_growth(self.storage.grow(capacity))

    def sample(
        self,
        update_count: int,
        batch_size: int,
        beta: float,
        transform: RewardTransform = IDENTITY,
        conservatism: float = 0.0,
    ) -> tuple[np.ndarray, Batch]:
        """Returns the sampled indices, for `store_feedback`, and their transitions."""
        shape = update_count, batch_size
        indices, weights = self.sampler.sample_index_batch(shape, beta, self.rng)
        return indices, self.gather_batch(indices, transform, conservatism)._replace(
            weights=weights
        )

    def store_feedback(
        self, indices: np.ndarray, errors: np.ndarray, action_gaps: np.ndarray, added_row_count: int
    ) -> None:
        """Skips the rows that were overwritten since they were sampled at `added_row_count`."""
        is_current = ~self.storage.is_overwritten(indices, added_row_count)
        self.sampler.update_priorities(indices[is_current], errors[is_current])
        self.storage.action_gaps[indices[is_current]] = action_gaps[is_current]

    def gather_batch(
        self, indices: np.ndarray, transform: RewardTransform = IDENTITY, conservatism: float = 0.0
    ) -> Batch:
        """Returns the transitions that start at `indices`, with weights of 1."""
        storage, correction, n_steps = self.storage, None, self.n_steps
        if self.is_corrected and conservatism:
            n_steps = 1  # The penalty distorts the gaps, so they cannot correct a longer return.
        elif self.is_corrected and n_steps > 1:
            correction = create_gap_correction(storage, transform, self.gap_inflation)
        *returns, next_indices = storage.compute_nstep_return(
            indices, n_steps, self.gamma, transform, correction
        )
        return Batch._make(
            [
                storage.get_observations(indices),
                *returns,
                storage.get_observations(next_indices),
                storage.get_masks(indices),
                storage.get_masks(next_indices),
                np.ones(indices.shape, np.float32),
                np.full(indices.shape, conservatism, np.float32) if conservatism else None,
                np.zeros(indices.shape, np.int32),
            ]
        )

    def sample_indices(self, max_count: int, seed: int) -> np.ndarray:
        """Returns distinct transitions, without using `rng`."""
        return sample_valid_indices(self.storage.valid_mask, max_count, seed)

    def sample_observations(self, max_count: int) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Returns the observations and masks of distinct transitions, without using `rng`."""
        indices = self.sample_indices(max_count, 0)
        return self.storage.get_observations(indices), self.storage.get_masks(indices)

    def get_arrays(self) -> dict[str, np.ndarray]:
        return self.storage.get_arrays() | self.sampler.get_arrays()

    def load_chunks(self, added_row_count: int, chunks: Mapping[str, np.ndarray]) -> None:
        """Fills an empty buffer from slices of `get_arrays`, each keyed `name.first_row`."""
        self.storage.added_row_count = added_row_count
        padding = [frames[0].copy() for frames in self.storage.frames]
        arrays, loaded_counts = self.get_arrays(), dict.fromkeys(self.get_arrays(), 0)
        for key in chunks:
            name, _, start = key.rpartition(".")
            if name in arrays:
                chunk = chunks[key]
                arrays[name][int(start) : int(start) + len(chunk)] = chunk
                loaded_counts[name] += len(chunk)
        required = self.storage.get_arrays().keys() - _FORMAT_3_ARRAYS
        if any(loaded_counts[name] != len(arrays[name]) for name in required):
            raise ValueError("rows are missing")
        self.storage.set_padding(padding)
        self.sampler.rebuild_priorities()


def _slice_field(field: Any, row_slice: slice) -> Any:
    if isinstance(field, list):
        return [array[row_slice] for array in field]
    return field[row_slice] if isinstance(field, np.ndarray) else field


def sample_valid_indices(valid_mask: np.ndarray, max_count: int, seed: int = 0) -> np.ndarray:
    valid = np.flatnonzero(valid_mask)
    return np.random.default_rng(seed).choice(valid, min(max_count, len(valid)), replace=False)
