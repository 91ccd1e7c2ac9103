"""Samples observations from a saved replay buffer, with one chunk in memory at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from keras_duel.replay.buffer import sample_valid_indices
from keras_duel.replay.storage import follow_stack_links
from keras_duel.specs.environment import EnvironmentSpec


def sample_saved_observations(
    chunks: Mapping[str, np.ndarray], env_spec: EnvironmentSpec, max_count: int
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Returns what `ReplayBuffer.sample_observations` would after `load_chunks(chunks)`."""

    def read_chunks(name: str) -> Iterator[tuple[int, np.ndarray]]:
        starts = sorted(int(key.rpartition(".")[2]) for key in chunks if key.startswith(f"{name}."))
        return ((start, chunks[f"{name}.{start}"]) for start in starts)

    def gather_rows(name: str, indices: np.ndarray) -> np.ndarray:
        flat = indices.ravel()
        order = np.argsort(flat)
        local = ((flat[order] - start, chunk) for start, chunk in read_chunks(name))
        rows = np.concatenate([chunk[x[(x >= 0) & (x < len(chunk))]] for x, chunk in local])
        return rows[np.argsort(order)].reshape(*indices.shape, *rows.shape[1:])

    valid_mask, previous = (
        np.concatenate([x for _, x in read_chunks(k)]) for k in ("usable", "previous")
    )
    indices, spec = sample_valid_indices(valid_mask, max_count), env_spec.observations
    stacks = (
        follow_stack_links(previous, indices, spec.frame_stack) if spec.frame_stack > 1 else indices
    )
    frames = [gather_rows(f"frames_{index}", stacks) for index in range(len(spec.leaves))]
    return frames, gather_rows("masks", indices) if env_spec.masked else None
