"""Scores a policy on whole episodes."""

import math
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_duel.analysis.trajectories import generate_episodes
from keras_duel.config.settings import Config
from keras_duel.envs.info import MAX_INFO_KEYS, InfoNumbers
from keras_duel.envs.pool import TERMINATED, EnvPool
from keras_duel.envs.source import EnvSource
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.formatting import format_number

#: From observations and masks to the greedy action indices and the Q-values.
type PolicyFunction = Callable[[list[np.ndarray], np.ndarray | None], tuple[np.ndarray, np.ndarray]]

#: Stops the evaluation of a task that never ends.
SAFETY_STEP_LIMIT = 200_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Raw, whole-game scores.

    Attributes:
        returns: The undiscounted sum of rewards of each episode. It is NaN for an episode that
            did not end, unless `eval_max_steps` was set.
        lengths: The steps of each episode.
        truncated: The number of episodes that did not terminate, including the unfinished ones.
        unfinished: The number of episodes that were stopped before the environment ended them.
        predicted_value: The mean, over the states visited, of the best allowed action's Q-value.
        discounted_return: The mean return obtained from those states, with training's gamma,
            clipping and lost lives. Both omit the states just before a time limit, and are NaN if
            that leaves none.
        info: For each number in the environment's `info`, its mean over each episode's steps.
        final_info: For each such number, its value at each episode's last step.
        seeds: The seed that each episode was reset with.
        protocol: The environment, seed, epsilon, step limit and Atari rules behind the scores.
    """

    returns: np.ndarray
    lengths: np.ndarray
    truncated: int
    unfinished: int
    predicted_value: float
    discounted_return: float
    info: dict[str, np.ndarray] = field(repr=False)
    final_info: dict[str, np.ndarray] = field(repr=False)
    seeds: range = field(repr=False)
    protocol: dict[str, Any] = field(repr=False)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return f"no score: an episode had not ended after {self.lengths.max():,} steps"
        score = f"mean return {format_number(self.mean)} +/- {format_number(self.std)}"
        note = f" ({self.unfinished} cut short by eval_max_steps)" if self.unfinished else ""
        return f"{score} over {len(self.returns)} episodes{note}"

    def compute_info_means(self) -> InfoNumbers:
        """Returns the mean over episodes of each number, as `info_NAME` and `final_info_NAME`."""
        groups = {"info": self.info, "final_info": self.final_info}
        return {
            f"{k}_{name}": float(np.nanmean(x)) for k in groups for name, x in groups[k].items()
        }

    def to_json(self) -> dict[str, Any]:
        """Returns every field as JSON values, with None for NaN."""

        def convert(values: Any) -> Any:
            return np.where(np.isnan(values), np.array(None), values).tolist()

        names = "mean", "std", "returns", "lengths", "truncated", "unfinished", "seeds"
        return {
            **{
                x: convert(getattr(self, x))
                for x in (*names, "predicted_value", "discounted_return")
            },
            "info": {name: convert(values) for name, values in self.info.items()},
            "final_info": {name: convert(values) for name, values in self.final_info.items()},
            "protocol": self.protocol,
        }


def evaluate_policy(
    policy_fn: PolicyFunction,
    env_spec: EnvironmentSpec,
    source: EnvSource,
    config: Config,
    episodes: int,
    seed: int | None,
    longest_known_episode: int = 0,
) -> Evaluation:
    if not isinstance(episodes, numbers.Integral) or episodes < 1:
        raise ValueError(f"episodes must be an integer of at least 1. Received: {episodes!r}.")
    if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
        raise ValueError(f"seed must be None or an integer of at least 0. Received: {seed!r}.")
    seed = int((config.seed or 0) if seed is None else seed)
    # Training resets with seeds below 2**30.
    first_seed = 2**30 + int(np.random.default_rng(seed).integers(2**29))

    safety_limit = max(SAFETY_STEP_LIMIT, source.find_time_limit(), 2 * longest_known_episode)
    max_steps = config.eval_max_steps or safety_limit

    def select_actions(pool: EnvPool) -> tuple[np.ndarray, np.ndarray]:
        greedy, q_values = policy_fn(pool.observations, pool.masks if env_spec.masked else None)
        return greedy, q_values[np.arange(pool.size), greedy]

    returns, lengths = np.full(episodes, math.nan), np.zeros(episodes, np.int64)
    terminated_count, finished_count, value_sums = 0, 0, np.zeros(3)
    info: dict[str, np.ndarray] = {}
    final_info: dict[str, np.ndarray] = {}
    with source.open_evaluation_pool(env_spec, episodes) as pool:
        for episode in generate_episodes(
            pool, select_actions, episodes, first_seed, max_steps, config.eval_epsilon
        ):
            lengths[episode.index] = len(episode.rewards)
            value_sums += episode.compute_value_sums(config)
            if not episode.is_finished and not config.eval_max_steps:
                warnings.warn(
                    f"An evaluation episode had not ended after {max_steps:,} steps, so the score "
                    "is NaN. Set eval_max_steps, or add a gymnasium.wrappers.TimeLimit.",
                    stacklevel=1,
                )
                break
            returns[episode.index] = sum(episode.rewards)
            finished_count += episode.is_finished
            terminated_count += episode.events[-1] == TERMINATED
            for table, values in (info, episode.info.pop_means()), (final_info, episode.final_info):
                for name, value in values.items():
                    if name in table or len(table) < MAX_INFO_KEYS:
                        table.setdefault(name, np.full(episodes, math.nan))[episode.index] = value
    predicted_value, discounted_return = (value_sums[:2] / (value_sums[2] or math.nan)).tolist()
    protocol = {"seed": seed, "epsilon": config.eval_epsilon, "max_steps": max_steps}
    return Evaluation(
        returns,
        lengths,
        truncated=episodes - terminated_count,
        unfinished=episodes - finished_count,
        predicted_value=predicted_value,
        discounted_return=discounted_return,
        info=info,
        final_info=final_info,
        seeds=range(first_seed, first_seed + episodes),
        protocol=source.get_protocol() | protocol,
    )
