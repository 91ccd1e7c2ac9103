"""Means, medians and interquartile means over tasks, with bootstrap intervals over seeds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_duel.utils.formatting import format_number
from keras_duel.utils.imports import import_optional

_RESAMPLE_COUNT = 2_000


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where a task has only one seed."""

    value: Any
    low: Any
    high: Any

    def __str__(self) -> str:
        is_large = abs(self.value) >= 10
        value, low, high = (f"{x:,.1f}" if is_large else format_number(x) for x in self)
        return value if math.isnan(self.low) else f"{value} ({low} to {high})"


def compute_mean(*tasks: np.ndarray, axis: int = -1) -> Any:
    return np.mean([scores.mean(axis) for scores in tasks], axis=0)


def compute_median(*tasks: np.ndarray, axis: int = -1) -> Any:
    """The median over tasks of the mean over seeds."""
    return np.median([scores.mean(axis) for scores in tasks], axis=0)


def compute_interquartile_mean(*tasks: np.ndarray, axis: int = -1) -> Any:
    """The mean of the middle half of all runs."""
    return import_optional("scipy.stats", "studies").trim_mean(
        np.concatenate(tasks, axis), 0.25, axis
    )


AGGREGATES = {"Mean": compute_mean, "Median": compute_median, "IQM": compute_interquartile_mean}


def compute_estimate(statistic: Callable[..., Any], tasks: Sequence[np.ndarray]) -> Estimate:
    """A stratified bootstrap: each task's seeds, along the last axis, are resampled separately."""
    value = statistic(*tasks)
    if min(scores.shape[-1] for scores in tasks) < 2:
        return Estimate(value, value * math.nan, value * math.nan)
    result = import_optional("scipy.stats", "studies").bootstrap(
        tasks,
        statistic,
        n_resamples=_RESAMPLE_COUNT,
        batch=200,
        axis=-1,
        method="percentile",
        rng=0,
    )
    return Estimate(value, *result.confidence_interval)
