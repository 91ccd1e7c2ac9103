"""A ring buffer of observations, each stored once and linked to its neighbours in time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

type ArraySpec = tuple[tuple[int, ...], np.dtype]
#: For the action taken in each row: what is added to its reward, and whether a return includes it.
type GapCorrection = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# Index 0 is a zero frame and means "no neighbour"; index 1 means "evicted neighbour".
_PADDING_INDEX, _EVICTED_INDEX, _FIRST_DATA_INDEX = 0, 1, 2
# TensorFlow can use an array without a copy only if it starts at a multiple of this.
ALIGNMENT = 64
#: Marks an action as exploratory when the network is untrained, and so has no best action.
UNKNOWN_GAP = -1.0
#: Each array besides the frames, by its name in a checkpoint.
_ARRAY_ATTRIBUTES = {
    **{x: x for x in ("masks", "actions", "rewards", "times", "action_gaps", "exploratory")},
    **{"terminal": "terminal", "usable": "valid_mask", "previous": "_previous", "next": "_next"},
}


class ReplayRows(NamedTuple):
    """Observations in chronological order, each with the action and reward that preceded it.

    Attributes:
        env_indices: The environment of each row.
        frames: One array for each part of the observation; the newest frame only.
        masks: The actions allowed in that observation, or None.
        first: The row starts an episode. An open one in that environment counts as truncated.
        stepped: An action led to the row, so it completes a transition.
        terminal: Nothing is bootstrapped from the row.
        action_gaps: max Q - Q of the action, for the acting network, or `UNKNOWN_GAP`.
    """

    env_indices: np.ndarray
    frames: list[np.ndarray]
    masks: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    first: np.ndarray
    stepped: np.ndarray
    terminal: np.ndarray
    action_gaps: np.ndarray | float = 0.0


class RewardTransform(NamedTuple):
    """Normalises a reward r to (r - offset) / scale. If `is_centered`, scale is r's deviation."""

    offset: float = 0.0
    scale: float = 1.0
    is_centered: bool = False

    def apply(self, rewards: np.ndarray) -> np.ndarray:
        return ((rewards - self.offset) / self.scale).astype(np.float32)


IDENTITY = RewardTransform()


class RingStorage:
    """Stores the newest `capacity` rows of any number of interleaved environments.

    A transition is identified by the index of its first observation. Frame stacks and
    n-step returns are assembled on sampling, by following the links.
    """

    def __init__(
        self,
        capacity: int,
        frames: Sequence[ArraySpec],
        *,
        mask_size: int = 0,
        frame_stack: int = 1,
        zero_padding: bool = False,
    ) -> None:
        self.capacity = capacity
        self.frame_stack = frame_stack
        self.zero_padding = zero_padding
        self.size = capacity + _FIRST_DATA_INDEX
        self.added_row_count = 0
        self.frames = [np.zeros((self.size, *shape), dtype) for shape, dtype in frames]
        self.masks = np.zeros((self.size, mask_size), bool) if mask_size else None
        self.actions = np.zeros(self.size, np.int32)
        # float32 would round a small reward on a large offset.
        self.rewards = np.zeros(self.size, np.float64)
        #: The number of steps since the start of the row's episode.
        self.times = np.zeros(self.size, np.int32)
        #: max Q - Q of the action taken in the row, when it was taken or last sampled.
        self.action_gaps = np.zeros(self.size, np.float32)
        #: Whether that action was exploratory.
        self.exploratory = np.zeros(self.size, bool)
        self.terminal = np.zeros(self.size, bool)
        self.valid_mask = np.zeros(self.size, bool)
        self._previous = np.zeros(self.size, np.int32)
        self._next = np.zeros(self.size, np.int32)
        self._previous[_EVICTED_INDEX] = _EVICTED_INDEX
        self._last_index_by_env: np.ndarray = np.zeros(0, np.int64)
        self._time_by_env = np.zeros(0, np.int64)

    @staticmethod
    def compute_row_bytes(frames: Sequence[ArraySpec], mask_size: int) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in frames) + mask_size + 31

    @property
    def filled_size(self) -> int:
        """Indices below this value have been written."""
        return min(self.added_row_count, self.capacity) + _FIRST_DATA_INDEX

    def set_padding(self, frames: Sequence[np.ndarray]) -> None:
        """Sets the frame that precedes an episode's first one when `zero_padding` is on."""
        for buffer, frame in zip(self.frames, frames, strict=True):
            buffer[_PADDING_INDEX] = frame

    def is_overwritten(self, indices: np.ndarray, added_row_count: int) -> np.ndarray:
        """Returns which rows were written after `self.added_row_count` had that value."""
        offsets = (indices - _FIRST_DATA_INDEX - added_row_count) % self.capacity
        return offsets < self.added_row_count - added_row_count

    def __len__(self) -> int:
        return int(np.count_nonzero(self.valid_mask[: self.filled_size]))

    def add(self, rows: ReplayRows) -> tuple[np.ndarray, np.ndarray]:
        """Stores up to `capacity` rows. Returns the evicted and the added transitions."""
        start = self.added_row_count % self.capacity + _FIRST_DATA_INDEX
        indices = np.arange(start, stop := start + len(rows.env_indices))
        written: slice | np.ndarray = slice(start, stop)
        if stop > self.size:
            indices[self.size - start :] -= self.capacity
            written = indices
        self.added_row_count += len(indices)
        evicted_indices = (
            self._evict(indices) if self.added_row_count > self.capacity else indices[:0]
        )
        for buffer, frames in zip(self.frames, rows.frames, strict=True):
            buffer[written] = frames
        if self.masks is not None:
            self.masks[written] = rows.masks
        self.actions[written] = rows.actions
        self.rewards[written] = rows.rewards * rows.stepped
        self.terminal[written] = rows.terminal
        self.action_gaps[written] = 0

        previous_indices, self.times[written] = self._link_predecessors(rows, indices)
        padding = _PADDING_INDEX if self.zero_padding else indices
        self._previous[written] = np.where(rows.first, padding, previous_indices)
        self._next[previous_indices[~rows.first]] = indices[~rows.first]
        self._next[_EVICTED_INDEX] = _PADDING_INDEX
        sources, gaps = previous_indices[rows.stepped], rows.action_gaps
        gaps = gaps[rows.stepped] if isinstance(gaps, np.ndarray) else gaps
        self.exploratory[sources], self.action_gaps[sources] = gaps != 0, np.maximum(gaps, 0)
        oldest = self._get_stack_indices(sources)[:, 0] if self.frame_stack > 1 else sources
        added_indices = sources[oldest != _EVICTED_INDEX]
        self.valid_mask[added_indices] = True
        return evicted_indices, added_indices

    def grow(self, capacity: int) -> np.ndarray:
        """Moves the rows, oldest first, to larger arrays. Returns the old index of each new one."""
        row_count = min(self.added_row_count, self.capacity)
        newest_first, self.added_row_count = self.get_newest_indices(row_count), row_count
        old_indices = np.append(np.arange(_FIRST_DATA_INDEX), newest_first[::-1])
        new_indices = np.argsort(old_indices).astype(np.int32)
        self.capacity, self.size = capacity, capacity + _FIRST_DATA_INDEX
        self._previous, self._next, self._last_index_by_env = (
            new_indices[x] for x in (self._previous, self._next, self._last_index_by_env)
        )
        self.frames = [copy_rows(x, old_indices, self.size) for x in self.frames]
        for name in _ARRAY_ATTRIBUTES.values():
            if (array := getattr(self, name)) is not None:
                setattr(self, name, copy_rows(array, old_indices, self.size))
        return old_indices

    def _evict(self, indices: np.ndarray) -> np.ndarray:
        """Unlinks the rows, and evicts each transition whose frame stack includes one of them."""
        affected = [indices]
        for _ in range(self.frame_stack - 1):
            affected.append(self._next[affected[-1]])
        evicted_indices = np.concatenate(affected)
        self.valid_mask[evicted_indices] = False
        self._previous[self._next[indices]] = _EVICTED_INDEX
        self._previous[_PADDING_INDEX] = _PADDING_INDEX
        self._next[indices] = _PADDING_INDEX
        self._last_index_by_env[
            (self._last_index_by_env - indices[0]) % self.capacity < len(indices)
        ] = _EVICTED_INDEX
        return evicted_indices

    def _link_predecessors(
        self, rows: ReplayRows, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's predecessor in its environment and its time. Records the last rows."""
        low, high = int(rows.env_indices.min()), int(rows.env_indices.max())
        if (missing_count := high + 1 - len(self._last_index_by_env)) > 0:
            self._last_index_by_env = np.append(
                self._last_index_by_env, [_EVICTED_INDEX] * missing_count
            )
            self._time_by_env = np.append(self._time_by_env, [0] * missing_count)
        order = np.argsort(rows.env_indices, kind="stable") if low < high else slice(None)
        env_indices, indices, stepped = rows.env_indices[order], indices[order], rows.stepped[order]
        changes = np.flatnonzero(env_indices[1:] != env_indices[:-1])
        firsts, lasts = np.append(0, changes + 1), np.append(changes, len(indices) - 1)
        envs, previous_indices = env_indices[firsts], np.append(0, indices[:-1])
        previous_indices[firsts] = self._last_index_by_env[envs]
        # The time is a cumulative sum, which starts anew in each episode and each environment.
        increments, is_restart = stepped.astype(np.int64), ~stepped
        increments[firsts] *= 1 + self._time_by_env[envs]
        is_restart[firsts] = True
        sums = increments.cumsum()
        times = sums - np.maximum.accumulate((sums - increments) * is_restart)
        self._last_index_by_env[envs], self._time_by_env[envs] = indices[lasts], times[lasts]
        if low < high:
            previous_indices[order], times[order] = previous_indices.copy(), times.copy()
        return previous_indices, times

    def _get_stack_indices(self, indices: np.ndarray) -> np.ndarray:
        return follow_stack_links(self._previous, indices, self.frame_stack)

    def get_observations(self, indices: np.ndarray) -> list[np.ndarray]:
        """Returns the stacked observations at `indices`."""
        index = self._get_stack_indices(indices) if self.frame_stack > 1 else indices
        return [_gather_aligned(buffer, index) for buffer in self.frames]

    def get_masks(self, indices: np.ndarray) -> np.ndarray | None:
        return None if self.masks is None else self.masks[indices]

    def get_reward_indices(self) -> np.ndarray:
        """Returns the row that holds the reward and the terminal flag of each stored transition."""
        return self._next[np.flatnonzero(self.valid_mask)]

    def get_rewards(self) -> np.ndarray:
        return self.rewards[self.get_reward_indices()]

    def find_episode_length_range(self) -> tuple[int, int] | None:
        """Returns the shortest length at which an episode terminated, and a lower bound on the
        longest; None if no episode terminated."""
        times, terminal = self.times[: self.filled_size], self.terminal[: self.filled_size]
        if not terminal.any():
            return None
        return int(times[terminal].min()), int((times + ~terminal).max())

    def has_varying_observations(self) -> bool:
        data = [buffer[_FIRST_DATA_INDEX : self.filled_size] for buffer in self.frames]
        return any((row != rows[0]).any() for rows in data for row in rows)

    def compute_nstep_return(
        self,
        indices: np.ndarray,
        n_steps: int,
        gamma: float,
        transform: RewardTransform = IDENTITY,
        correction: GapCorrection | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Returns each transition's action, normalised n-step reward, discount and final index.

        Fewer than `n_steps` rewards are summed where the episode, or its stored part, ends.
        """
        end = self._next[indices]
        actions, rewards = self.actions[end], transform.apply(self.rewards[end])
        discounts = np.where(self.terminal[end], np.float32(0), np.float32(gamma))
        for _ in range(n_steps - 1):
            next_indices = self._next[end]
            added, is_included = correction(end) if correction else (0, True)
            is_continuing = (next_indices != _PADDING_INDEX) & ~self.terminal[end] & is_included
            step_rewards = transform.apply(self.rewards[next_indices] + added)
            end = np.where(is_continuing, next_indices, end)
            rewards += is_continuing * discounts * step_rewards
            discounts = np.where(is_continuing, discounts * gamma * ~self.terminal[end], discounts)
        return actions, rewards, discounts, end

    def get_newest_indices(self, count: int) -> np.ndarray:
        return (self.added_row_count - 1 - np.arange(count)) % self.capacity + _FIRST_DATA_INDEX

    def get_next_indices(self, indices: np.ndarray) -> np.ndarray:
        """Returns the row that holds each transition's action, reward and next observation."""
        return self._next[indices]

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Views of the filled part, to be saved or, after setting the row count, loaded into."""
        buffers = {f"frames_{i}": buffer for i, buffer in enumerate(self.frames)}
        buffers |= {name: getattr(self, attribute) for name, attribute in _ARRAY_ATTRIBUTES.items()}
        return {
            name: buffer[: self.filled_size]
            for name, buffer in buffers.items()
            if buffer is not None
        }


def copy_rows(array: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    """Returns `size` rows: those at `indices`, then zeros."""
    result = np.zeros((size, *array.shape[1:]), array.dtype)
    array.take(indices, axis=0, out=result[: len(indices)], mode="clip")
    return result


def _gather_aligned(buffer: np.ndarray, index: np.ndarray) -> np.ndarray:
    size = index.size * buffer[0].nbytes
    memory = np.empty(size + ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % ALIGNMENT :][:size]
    out = aligned.view(buffer.dtype).reshape(*index.shape, *buffer.shape[1:])
    # The default mode would allocate a temporary buffer.
    return buffer.take(index, axis=0, out=out, mode="clip")


def follow_stack_links(previous: np.ndarray, indices: np.ndarray, frame_stack: int) -> np.ndarray:
    """Returns the indices of each frame stack, oldest first, along a new last axis."""
    stack_indices = [indices]
    for _ in range(frame_stack - 1):
        stack_indices.append(previous[stack_indices[-1]])
    return np.stack(stack_indices[::-1], axis=-1)
