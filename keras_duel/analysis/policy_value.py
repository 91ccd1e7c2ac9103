"""Estimates a policy's discounted return from logs alone."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from keras_duel.analysis.evaluation import PolicyFunction
from keras_duel.analysis.log_sample import LogSample
from keras_duel.analysis.log_simulator import LoggedTransitions, LogSimulator, StatePolicy
from keras_duel.analysis.logged_episodes import (
    MIN_EPISODES,
    LoggedEpisodes,
    estimate_logged_return,
    find_episodes,
)
from keras_duel.replay.storage import RingStorage
from keras_duel.specs.observations import ObservationSpec
from keras_duel.utils.formatting import format_number

_MIN_TRANSITIONS, _MAX_OBSERVATION_SIZE = 200, 1_024
_SIMULATOR_COUNT, _SIMULATED_STEPS, _EPISODE_COUNT_RANGE = 8, 16_384, (64, 1_024)
# The simulators' own noise adds to the sampling error, so under 2 of their deviations suffice.
_SPREAD_FACTOR, _LOGGED_ERROR_FACTOR = 1.5, 2.0
# The assumed error of each step without a near neighbour, in deviations of the reward.
_UNSUPPORTED_ERROR = 0.5
_MAX_UNSUPPORTED_FRACTION = 0.6


@dataclasses.dataclass(frozen=True)
class PolicyValueEstimate:
    """The mean discounted return from the logs' first states, in the user's reward units.

    Attributes:
        value: The greedy policy's return; NaN where the logs cannot tell.
        interval: The range in which it probably lies; infinite where the logs cannot tell.
        logged_value: The return that the logs obtained.
        logged_interval: Its 95% confidence interval.
        gamma: The discount factor.
        horizon: The number of steps that both returns are summed over.
        unsupported_fraction: The share of the policy's steps that resemble no logged one.
        reason: Why the logs cannot tell; None if there is an estimate.
    """

    value: float
    interval: tuple[float, float]
    logged_value: float
    logged_interval: tuple[float, float]
    gamma: float
    horizon: int
    unsupported_fraction: float = math.nan
    reason: str | None = None

    @property
    def verdict(self) -> Literal["better", "worse", "unknown"]:
        """Compares the policy with the logs. It is `"unknown"` if their intervals overlap."""
        if self.interval[0] > self.logged_interval[1]:
            return "better"
        return "worse" if self.interval[1] < self.logged_interval[0] else "unknown"

    def __str__(self) -> str:
        def format_value(*numbers: float) -> str:
            text = "{} ({} to {})".format(*map(format_number, numbers))
            return "unknown" if math.isnan(numbers[0]) else text

        conclusion = f"The policy is {self.verdict} than the logged one."
        if self.verdict == "unknown":
            reason = self.reason or "the intervals overlap"
            conclusion = f"The logs cannot tell which is better: {reason}."
        return (
            f"Discounted return over {self.horizon:,} steps, with gamma={self.gamma}\n"
            f"  Learned policy: {format_value(self.value, *self.interval)}\n"
            f"  Logged policy:  {format_value(self.logged_value, *self.logged_interval)}\n"
            + conclusion
        )

    def to_json(self) -> dict[str, Any]:
        """Returns every field and the verdict, with None for a number that is not finite."""

        def convert(value: Any) -> Any:
            if isinstance(value, tuple):
                return list(map(convert, value))
            return None if isinstance(value, float) and not math.isfinite(value) else value

        return {name: convert(x) for name, x in vars(self).items()} | {"verdict": self.verdict}


def estimate_policy_value(
    storage: RingStorage,
    spec: ObservationSpec,
    gamma: float,
    policy: PolicyFunction,
    retrain: Callable[[np.ndarray], PolicyFunction] | None,
) -> PolicyValueEstimate:
    """`retrain` repeats the policy's training on some rows; None if it has not been trained."""
    logs, unbounded = find_episodes(storage, gamma), (-math.inf, math.inf)
    unknown = PolicyValueEstimate(math.nan, unbounded, math.nan, unbounded, gamma, logs.horizon)
    if reason := _find_missing_episodes(logs, gamma):
        return dataclasses.replace(unknown, reason=reason)
    logged_value, error = estimate_logged_return(logs, gamma)
    margin = _LOGGED_ERROR_FACTOR * error
    unknown = dataclasses.replace(
        unknown,
        logged_value=logged_value,
        logged_interval=(logged_value - margin, logged_value + margin),
    )
    if spec.encoded_size > _MAX_OBSERVATION_SIZE:
        size, limit = spec.encoded_size, _MAX_OBSERVATION_SIZE
        reason = f"an observation has {size:,} values, and the limit is {limit:,}"
        return dataclasses.replace(unknown, reason=reason)

    def simulate(data: LoggedTransitions, policy: StatePolicy | None, count: int) -> np.ndarray:
        episode_count = np.clip(_SIMULATED_STEPS // (logs.times.max() + 1), *_EPISODE_COUNT_RANGE)
        simulators = (LogSimulator(data, np.random.default_rng(seed)) for seed in range(count))
        return np.array(
            [x.simulate(policy, gamma, logs.horizon, episode_count) for x in simulators]
        )

    sample = LogSample(storage, spec, logs)
    results = simulate(sample.transitions, sample.adapt_policy(policy), _SIMULATOR_COUNT)
    value, length, unsupported_value, unsupported_length = results.mean(axis=0).tolist()
    unknown = dataclasses.replace(unknown, unsupported_fraction=unsupported_length / length)
    if unknown.unsupported_fraction > _MAX_UNSUPPORTED_FRACTION:
        reason = (
            f"in {unknown.unsupported_fraction:.0%} of its steps, the learned policy takes an "
            "action that they never try in a similar state"
        )
        return dataclasses.replace(unknown, reason=reason)

    # The simulator's error on the logged policy, whose return is known, stands for its bias.
    bias = simulate(sample.transitions, None, _SIMULATOR_COUNT)[:, 0].mean() - logged_value
    reward_unit = logs.rewards.std() if np.ptp(logs.rewards) else abs(logs.rewards[0])
    margin = math.hypot(
        _SPREAD_FACTOR * results[:, 0].std(ddof=1),
        bias,
        _UNSUPPORTED_ERROR * reward_unit * unsupported_length,
    )
    # An unsupported step may be no different from an average logged one.
    unsupported_gain = unsupported_value - unsupported_length * float(logs.rewards.mean())
    high = value + margin - min(unsupported_gain, 0)
    if retrain:
        # A policy exploits the noise of the rows that it learned from. Training on half of the
        # episodes shows by how much; with twice the rows, the noise is smaller by a factor of √2.
        is_seen = logs.episodes % 2 == 0
        probe, is_seen = sample.adapt_policy(retrain(logs.rows[is_seen])), is_seen[sample.indices]
        seen, unseen = (
            simulate(sample.transitions.select(x), probe, _SIMULATOR_COUNT // 2)[:, 0].mean()
            for x in (is_seen, ~is_seen)
        )
        value -= max(float(seen - unseen), 0) / math.sqrt(2)
    low = value - margin - max(unsupported_gain, 0)
    return dataclasses.replace(unknown, value=value, interval=(low, high))


def _find_missing_episodes(logs: LoggedEpisodes, gamma: float) -> str | None:
    start_count = np.count_nonzero(logs.times == 0)
    if len(logs.rows) < _MIN_TRANSITIONS or start_count < MIN_EPISODES:
        return f"they have {len(logs.rows):,} transitions, and need at least {_MIN_TRANSITIONS}"
    if gamma and 2 * (start_count - np.count_nonzero(logs.terminal)) > len(logs.rows):
        return "most rows continue no other, so they form no episodes. Give them in order, with ids"
    return None
