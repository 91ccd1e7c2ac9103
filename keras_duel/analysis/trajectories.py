"""Plays episodes on a pool, and records the predicted value and the reward of each step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from keras_duel.actors.collector import compute_learning_signal
from keras_duel.config.settings import Config
from keras_duel.envs.info import InfoAverager, InfoNumbers
from keras_duel.envs.pool import START, TERMINATED, EnvPool

# A step counts only if the discounted weight beyond the truncation is at most this.
_MAX_TAIL_WEIGHT = 0.01


@dataclass
class Trajectory:
    """The value predicted before each step, and the raw reward and the event that followed."""

    index: int
    values: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
    info: InfoAverager = field(default_factory=InfoAverager)
    final_info: InfoNumbers = field(default_factory=dict)
    rng: np.random.Generator | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the environment ended the episode."""
        return self.events[-1] >= TERMINATED

    def compute_value_sums(self, config: Config) -> tuple[float, float, int]:
        """Sums predicted values and discounted returns over the steps whose return is known."""
        rewards, terminal = compute_learning_signal(
            np.array(self.rewards), np.array(self.events), config
        )
        value_sum = return_sum = discounted_return = 0.0
        count, tail_weight = 0, 1.0
        steps = zip(self.values, rewards.tolist(), terminal.tolist(), strict=True)
        for value, reward, is_terminal in reversed(list(steps)):
            discount = 0.0 if is_terminal else config.gamma
            discounted_return = reward + discount * discounted_return
            tail_weight *= discount
            if tail_weight <= _MAX_TAIL_WEIGHT:
                value_sum += value
                return_sum += discounted_return
                count += 1
        return value_sum, return_sum, count


def generate_episodes(
    pool: EnvPool,
    select_actions: Callable[[EnvPool], tuple[np.ndarray, np.ndarray]],
    episodes: int,
    first_seed: int,
    max_steps: int,
    epsilon: float,
) -> Iterator[Trajectory]:
    """Finishes every episode that it starts, so that short ones are not over-represented.

    `select_actions` returns actions and predicted values. Episode n has the seed `first_seed + n`,
    which also determines its random actions, so the size of the pool changes no score.
    """

    def create_trajectory(index: int) -> Trajectory:
        return Trajectory(
            index, rng=np.random.default_rng([first_seed, index]) if epsilon else None
        )

    started_count = 0
    is_active = np.zeros(pool.size, bool)
    open_episodes: dict[int, Trajectory] = {}
    while started_count < episodes or open_episodes:
        can_reset = len(open_episodes) < (pool.size if pool.supports_partial_reset else 1)
        if started_count < episodes and can_reset:
            idle_indices = np.flatnonzero(~is_active)[: episodes - started_count]
            pool.reset(first_seed + started_count, idle_indices)
            open_episodes |= {
                i: create_trajectory(started_count + n) for n, i in enumerate(idle_indices.tolist())
            }
            is_active[idle_indices] = True
            started_count += len(idle_indices)
        actions, values = select_actions(pool)
        for i, trajectory in open_episodes.items() if epsilon else ():
            if trajectory.rng and trajectory.rng.random() < epsilon:
                actions[i] = trajectory.rng.choice(np.flatnonzero(pool.masks[i]))
        pool.send(actions, is_active.nonzero()[0])
        steps = pool.recv()
        pool.steps += 1
        columns = steps.env_indices, values[steps.env_indices], steps.rewards, steps.events
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (env_index, value, reward, event) in enumerate(rows):
            if (episode := open_episodes.get(env_index)) is None:
                continue
            if event == START:  # Its worker has died, so the episode is played again.
                pool.reset(first_seed + episode.index, np.array([env_index]))
                open_episodes[env_index] = create_trajectory(episode.index)
                continue
            episode.values.append(value)
            episode.rewards.append(reward)
            episode.events.append(event)
            if steps.infos:
                episode.info.add(steps.infos[row])
            if event >= TERMINATED or len(episode.events) == max_steps:
                episode.final_info = steps.infos[row] if steps.infos else {}
                is_active[env_index] = False
                yield open_episodes.pop(env_index)
