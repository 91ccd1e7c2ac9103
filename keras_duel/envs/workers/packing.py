"""Time steps as built-in types. Pickling small arrays would cost more than a simple step does."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_duel.envs.pool import TimeStepBatch
from keras_duel.specs.environment import EnvironmentSpec

#: An environment's index, its reward, event and info, its mask or None, and each frame, as bytes.
type Row = tuple[Any, ...]


def pack_rows(time_steps: TimeStepBatch, env_labels: Any) -> list[Row]:
    env_indices, frames, masks, rewards, events, infos = time_steps
    return [
        (
            *(env_labels[env_index], reward, event, infos[row] if infos else {}),
            None if masks is None else masks[row].tobytes(),
            *[leaf[row].tobytes() for leaf in frames],
        )
        for row, (env_index, reward, event) in enumerate(
            zip(env_indices.tolist(), rewards.tolist(), events.tolist(), strict=True)
        )
    ]


def unpack_rows(rows: Iterable[Row], env_spec: EnvironmentSpec) -> TimeStepBatch:
    """Sorts the rows by environment, as a pool in one process returns them."""
    columns = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    env_indices, rewards, events, infos, masks, *frames = columns

    def join_bytes(parts: tuple[bytes, ...], dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(b"".join(parts), dtype).reshape(len(parts), *shape)

    leaves = zip(frames, env_spec.observations.leaves, strict=True)
    return TimeStepBatch(
        np.array(env_indices),
        [join_bytes(parts, leaf.dtype, leaf.shape) for parts, leaf in leaves],
        join_bytes(masks, bool, (env_spec.mask_size,)) if env_spec.masked else None,
        np.array(rewards),
        np.array(events),
        infos if any(infos) else (),
    )
