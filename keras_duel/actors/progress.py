"""The counters of a run."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from keras_duel.utils.stateful import Stateful

_RECENT_EPISODE_COUNT = 20


class Episode(NamedTuple):
    """A row of episodes.csv. `episode_return` is the unclipped score of a whole game."""

    step: int
    env: int
    episode_return: float
    episode_length: int
    truncated: bool


@dataclass
class Progress(Stateful):
    """Totals since the start of the run.

    Attributes:
        first_update_step: The step at which updates begin. It is later than `learning_starts`
            only when an empty replay buffer has to be refilled.
        trained_steps: The step up to which updates have been scheduled. It is below `steps` only
            after an interruption.
        pending_updates: Updates that are scheduled and have not run yet.
        updates_at_target_check: `updates` when due target network updates were last applied.
        recent_episodes: The return and the length of each of the latest episodes.
        own_steps: The steps whose actions the agent chose as it learned.
        logged_steps: The other transitions that it was given.
        conservative_updates: The updates that had a conservative penalty.
        penalty_weight: Its weight; None until `learners/conservatism.py` has selected it.
        has_used_env: Whether `fit` has trained in an environment.
        start_step: `steps` when it first did. `total_steps` counts from there.
        start_updates: `updates` at that time. The learning rate decays from there.
        worker_restarts: The workers that have died.
    """

    first_update_step: int
    steps: int = 0
    trained_steps: int = 0
    pending_updates: int = 0
    episodes: int = 0
    updates: int = 0
    target_updates: int = 0
    updates_at_target_check: int = 0
    recent_episodes: list[list[float]] = field(default_factory=list)
    own_steps: int = 0
    logged_steps: int = 0
    conservative_updates: int = 0
    penalty_weight: float | None = None
    has_used_env: bool = False
    start_step: int = 0
    start_updates: int = 0
    worker_restarts: int = 0

    def __post_init__(self) -> None:
        self.state_attributes = tuple(vars(self))

    @property
    def scheduled_updates(self) -> int:
        """The update count that schedules read."""
        return self.updates - self.start_updates

    def start_using_env(self) -> None:
        """Gives the environment the whole budget, whatever logs have seeded the agent."""
        if not self.has_used_env:
            self.has_used_env, self.start_step, self.start_updates = True, self.steps, self.updates

    def find_longest_recent_episode(self) -> int:
        return int(max((length for _, length in self.recent_episodes), default=0))

    def record_episodes(self, episodes: list[Episode]) -> None:
        self.episodes += len(episodes)
        self.recent_episodes += [[x.episode_return, x.episode_length] for x in episodes]
        del self.recent_episodes[:-_RECENT_EPISODE_COUNT]

    def compute_recent_means(self) -> list[float]:
        """Returns the mean return and length of the latest episodes; NaN if there are none."""
        return np.mean(self.recent_episodes or [[math.nan] * 2], axis=0).tolist()
