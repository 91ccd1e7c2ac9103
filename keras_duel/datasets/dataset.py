"""What every reader of logs returns."""

import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from keras_duel.envs.pool import START, STEP, TimeStepBatch
from keras_duel.specs.environment import DatasetDescription
from keras_duel.specs.table import TableSchema

#: Time steps, and the index of the action that led to each.
type Chunk = tuple[TimeStepBatch, np.ndarray]


class Dataset(NamedTuple):
    """Logs as the time steps that an environment would have produced.

    Attributes:
        chunks: The time steps, in order. It may be read only once.
        step_count: Their number.
        row_count: The decisions in the source, including those that have no next state.
        schema: None unless the source is a table.
    """

    observation_space: gym.Space
    action_space: gym.Space
    masked: bool
    chunks: Iterable[Chunk]
    step_count: int
    row_count: int
    schema: TableSchema | None = None

    def consume(self, store: Callable[[TimeStepBatch, np.ndarray], object]) -> DatasetDescription:
        """Passes each chunk to `store`, and describes them all."""
        checksum = transition_count = episode_count = 0
        for steps, actions in self.chunks:
            store(steps, actions)
            transition_count += int(np.count_nonzero(steps.events >= STEP))
            episode_count += int(np.count_nonzero(steps.events == START))
            for array in *steps.frames, steps.masks, steps.rewards, steps.events, actions:
                if array is not None:
                    checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return DatasetDescription(
            row_count=self.row_count,
            transition_count=transition_count,
            episode_count=episode_count,
            checksum=f"{checksum:08x}",
        )
