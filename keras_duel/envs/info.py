"""The numbers that an environment reports in `info`."""

import collections
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MAX_INFO_KEYS = 256

type InfoNumbers = dict[str, float]


def _flatten(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields the dotted name of each value, the value, and a vector environment's mask for it."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            if key not in ("final_info", "final_obs") and prefix.count(".") < 4:
                yield from _flatten(value, f"{prefix}{key}.")
        elif not str(key).startswith("_") and key != "final_obs":
            yield f"{prefix}{key}", value, info.get(f"_{key}")


def extract_numbers(info: Mapping[Any, Any]) -> InfoNumbers:
    """Returns the finite scalars of one environment's `info`. Booleans count as 0 and 1."""
    values = ((name, x[()] if isinstance(x, np.ndarray) else x) for name, x, _ in _flatten(info))
    return {
        k: float(x)
        for k, x in values
        if isinstance(x, numbers.Real | np.bool_) and math.isfinite(x)
    }


def split_vector_info(info: Mapping[Any, Any], env_indices: np.ndarray) -> list[InfoNumbers]:
    """Returns `extract_numbers` for some environments of a vector environment's `info`."""
    columns = [x for x in _flatten(info) if isinstance(x[1], np.ndarray) and x[1].ndim == 1]
    return [
        extract_numbers(
            {k: x[i] for k, x, mask in columns if i < len(x) and (mask is None or mask[i])}
        )
        for i in env_indices.tolist()
    ]


class InfoAverager:
    """Averages each number over the steps that report it."""

    def __init__(self) -> None:
        self._sums: InfoNumbers = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def add(self, info: InfoNumbers) -> None:
        for name, value in info.items():
            if name in self._sums or len(self._sums) < MAX_INFO_KEYS:
                self._sums[name] = self._sums.get(name, 0.0) + value
                self._counts[name] += 1
            else:
                warnings.warn(
                    f"Only the first {MAX_INFO_KEYS} numeric keys of info are reported.",
                    stacklevel=1,
                )

    def pop_means(self) -> InfoNumbers:
        """Returns the means since the last call; NaN for a key that was only reported earlier."""
        means = {name: x / (self._counts[name] or math.nan) for name, x in self._sums.items()}
        self._sums, self._counts = dict.fromkeys(means, 0.0), collections.Counter()
        return means
