"""Tells an agent's own online experience from logs, in the transitions that it observes."""

import collections
from collections.abc import Iterator

import numpy as np

_MAX_DECISIONS = 65_536
# What one set of weights gathered beyond this many rows is a log of a fixed policy.
_MAX_ROWS_PER_UPDATE = 2_048
# In a small state space, some rows of any log match an earlier decision by chance.
_MIN_MATCHING_FRACTION = 0.6


class DecisionLog:
    """Remembers the hash of each observation that the agent was asked about, with its answer."""

    def __init__(self) -> None:
        self._counts: collections.Counter[int] = collections.Counter()
        self._is_recording = False
        self._updates, self._remaining_rows = 0, _MAX_ROWS_PER_UPDATE

    def record(self, arrays: list[np.ndarray], actions: np.ndarray | None) -> None:
        """None stands for any action. Until the first `count_own_rows`, this costs nothing."""
        if self._is_recording:
            if len(self._counts) > _MAX_DECISIONS:
                self._counts.clear()
            self._counts.update(_hash_rows(arrays, actions))

    def count_own_rows(self, arrays: list[np.ndarray], actions: np.ndarray, updates: int) -> int:
        """Returns how many of the rows the agent chose as it learned."""
        self._is_recording = True
        if updates != self._updates:
            self._updates, self._remaining_rows = updates, _MAX_ROWS_PER_UPDATE
        counts, match_count = self._counts, 0
        if not counts or len(actions) > _MAX_DECISIONS:
            return 0
        for keys in zip(_hash_rows(arrays, actions), _hash_rows(arrays, None), strict=True):
            if (key := next(filter(counts.__contains__, keys), None)) is not None:
                match_count += 1
                if (remaining := counts.pop(key) - 1) > 0:
                    counts[key] = remaining
        is_own = match_count >= _MIN_MATCHING_FRACTION * len(actions)
        self._remaining_rows -= (row_count := min(len(actions), self._remaining_rows) * is_own)
        return row_count


def _hash_rows(arrays: list[np.ndarray], actions: np.ndarray | None) -> Iterator[int]:
    keys = [None] * len(arrays[0]) if actions is None else actions.tolist()
    return map(hash, zip(keys, *([row.tobytes() for row in x] for x in arrays), strict=True))
