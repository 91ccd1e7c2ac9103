"""Samples indices in proportion to their values."""

import numpy as np


class SumTree:
    """A binary tree of sums. Parents are recomputed, not adjusted, so errors do not accumulate."""

    def __init__(self, size: int) -> None:
        self._depth = max(1, (size - 1).bit_length())
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)
        self.leaves = self._nodes[self._first_leaf :]

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        self.leaves[indices] = values
        nodes = indices + self._first_leaf
        for level in reversed(range(self._depth)):
            if 1 << level <= 8 * len(nodes):
                # Near the root, summing whole levels is faster than indexing nodes.
                return self.rebuild(level + 1)
            nodes = nodes >> 1
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def rebuild(self, levels: int | None = None) -> None:
        """Recomputes the top levels, or all of them after `leaves` was written directly."""
        for level in reversed(range(levels or self._depth)):
            children = self._nodes[2 << level : 4 << level]
            np.add(children[::2], children[1::2], out=self._nodes[1 << level : 2 << level])

    def find(self, prefix_sums: np.ndarray) -> np.ndarray:
        """Returns the index at which the cumulative sum exceeds each value; never a zero leaf."""
        nodes = np.ones(prefix_sums.shape, np.int64)
        for _ in range(self._depth):
            nodes *= 2
            left = self._nodes[nodes]
            go_right = (prefix_sums >= left) & (self._nodes[nodes + 1] > 0)
            prefix_sums = prefix_sums - left * go_right
            nodes += go_right
        return nodes - self._first_leaf
