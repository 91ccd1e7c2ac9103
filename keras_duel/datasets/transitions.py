"""Links transitions into trajectories, so that each observation is stored once."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from keras_duel.envs.pool import HISTORY, START, STEP, TimeStepBatch

# Beyond this, the trajectory that has waited longest is no longer continued.
_MAX_OPEN_TRAJECTORIES = 65_536


class Transitions(NamedTuple):
    """Validated transitions. Each array of an observation is `(rows, frame_stack, ...)`.

    Attributes:
        events: STEP, TERMINATED or TRUNCATED.
        masks: The actions allowed in `observations`; None if that is unknown.
        next_masks: The same for `next_observations`, or None if no action is ever masked.
    """

    observations: list[np.ndarray]
    rewards: np.ndarray
    next_observations: list[np.ndarray]
    events: np.ndarray
    masks: np.ndarray | None
    next_masks: np.ndarray | None


class _OpenTrajectory(NamedTuple):
    env_index: int
    observation: list[np.ndarray]


class TrajectoryLinker:
    """A transition continues the previous one with its id, if it starts where that one ended.

    Any other transition starts a new trajectory, so logs may come in any order.
    """

    def __init__(self, first_env_index: int) -> None:
        self._unused_env_indices = itertools.count(first_env_index)
        self._free_env_indices: list[int] = []
        self._open: dict[Hashable, _OpenTrajectory] = {}

    def link(
        self, batch: Transitions, ids: Sequence[Hashable] = (None,), counts: Sequence[int] = ()
    ) -> tuple[TimeStepBatch, np.ndarray]:
        """Returns time steps, and the index of the transition that each belongs to.

        The first `counts[0]` transitions have the id `ids[0]`, and so on.
        """
        row_count, frame_stack = batch.observations[0].shape[:2]
        counts = counts or [row_count]
        is_linked = np.append(False, find_links(batch))
        env_indices = [
            self._continue_trajectory(key, batch, stop - count, stop - 1, is_linked)
            for key, count, stop in zip(ids, counts, itertools.accumulate(counts), strict=True)
        ]
        self._free_env_indices += [
            x for key, x in zip(ids, env_indices, strict=True) if key not in self._open
        ]
        while len(self._open) > _MAX_OPEN_TRAJECTORIES:
            self._free_env_indices.append(self._open.pop(next(iter(self._open))).env_index)

        # The frames of a trajectory's first observation precede the row of its first transition.
        sizes = np.where(is_linked, 1, 1 + frame_stack)
        indices, starts = np.arange(row_count).repeat(sizes), np.flatnonzero(~is_linked)
        stack_rows = (sizes.cumsum() - sizes)[starts, None] + np.arange(frame_stack)
        frames, events = [x[indices, -1] for x in batch.next_observations], batch.events[indices]
        for array, stacks in zip(frames, batch.observations, strict=True):
            array[stack_rows] = stacks[starts]
        events[stack_rows], events[stack_rows[:, 0]] = HISTORY, START
        masks = None if batch.next_masks is None else batch.next_masks[indices]
        if masks is not None:
            masks[stack_rows] = True if batch.masks is None else batch.masks[starts, None]
        row_envs = np.repeat(env_indices, counts)[indices]
        return TimeStepBatch(row_envs, frames, masks, batch.rewards[indices], events), indices

    def _continue_trajectory(
        self, key: Hashable, batch: Transitions, first: int, last: int, is_linked: np.ndarray
    ) -> int:
        """Sets `is_linked[first]`, and returns the replay buffer's index for the trajectory."""
        if previous := self._open.pop(key, None):
            stack, env_index = (x[first] for x in batch.observations), previous.env_index
            is_linked[first] = all(map(np.array_equal, previous.observation, stack, strict=True))
        else:
            free, is_linked[first] = self._free_env_indices, False
            env_index = free.pop() if free else next(self._unused_env_indices)
        if batch.events[last] == STEP:
            stack_copy = [x[last].copy() for x in batch.next_observations]
            self._open[key] = _OpenTrajectory(env_index, stack_copy)
        return env_index


def find_links(batch: Transitions) -> np.ndarray:
    """Returns whether each transition but the last is continued by the one after it."""
    is_linked = batch.events[:-1] == STEP
    if len(is_linked):
        for before, after in zip(batch.observations, batch.next_observations, strict=True):
            is_linked &= (before[1:] == after[:-1]).reshape(len(is_linked), -1).all(axis=1)
    return is_linked
