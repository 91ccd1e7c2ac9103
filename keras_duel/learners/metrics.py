"""The names of the logged metrics, and running means of the learner's."""

import collections
import copy
import math
from collections.abc import Mapping
from typing import Self

UPDATE_METRICS = "loss", "mean_q", "td_error", "grad_norm"
LOG_COLUMNS = (
    *("step", "updates", "episodes", "episode_return", "episode_length"),
    *("eval_return", "eval_predicted_value", "eval_discounted_return"),
    *UPDATE_METRICS,
    *("epsilon", "learning_rate", "steps_per_second"),
)


class MetricAccumulator:
    """Averages metrics over the updates between two calls of `pop_means`."""

    def __init__(self) -> None:
        self._sums = collections.defaultdict(float, dict.fromkeys(UPDATE_METRICS, 0.0))
        self._update_count = 0

    def add(self, sums: Mapping[str, float], update_count: int) -> None:
        self._update_count += update_count
        for name, value in sums.items():
            self._sums[name] += value

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._sums = self._sums.copy()
        return duplicate

    def pop_means(self) -> dict[str, float]:
        """Returns the means, which are NaN if there was no update, and resets them."""
        means = {name: x / (self._update_count or math.nan) for name, x in self._sums.items()}
        self._sums.update(dict.fromkeys(means, 0.0))
        self._update_count = 0
        return means
