"""Steps the training environments, and turns their time steps into replay rows and episodes."""

from collections.abc import Callable

import numpy as np

from keras_duel.actors.env_scheduler import EnvScheduler
from keras_duel.actors.ez_greedy import EZGreedy
from keras_duel.actors.progress import Episode, Progress
from keras_duel.compilation.weight_copies import WeightSnapshot
from keras_duel.config.settings import Config
from keras_duel.envs.info import InfoAverager
from keras_duel.envs.pool import (
    LIFE_LOST,
    START,
    STEP,
    TERMINATED,
    EnvPool,
    TimeStepBatch,
    concatenate_time_steps,
)
from keras_duel.replay.buffer import ReplayBuffer
from keras_duel.replay.storage import UNKNOWN_GAP, ReplayRows
from keras_duel.specs.action_selection import compute_action_gaps


def compute_learning_signal(
    rewards: np.ndarray, events: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rewards, clipped if configured, and terminal flags that include a lost life."""
    terminal = (events == TERMINATED) | (events == LIFE_LOST)
    return np.clip(rewards, -1, 1) if config.clip_rewards else rewards, terminal


def create_replay_rows(
    steps: TimeStepBatch, actions: np.ndarray, gaps: np.ndarray | float, config: Config
) -> ReplayRows:
    rewards, terminal = compute_learning_signal(steps.rewards, steps.events, config)
    flags = steps.events == START, steps.events >= STEP, terminal
    return ReplayRows(steps.env_indices, steps.frames, steps.masks, actions, rewards, *flags, gaps)


class Collector:
    """The `ExperienceSource` for an `EnvPool`.

    Attributes:
        unlogged_episodes: Episodes that have ended since the reader last cleared this list.
        lengths: The steps of each open episode, as of the last `flush`.
    """

    def __init__(
        self,
        pool: EnvPool,
        snapshot: WeightSnapshot,
        exploration: EZGreedy,
        replay: ReplayBuffer,
        progress: Progress,
        config: Config,
        time_limit: int,
    ) -> None:
        self._scheduler = EnvScheduler(config, pool.size, time_limit)
        self.pool, self._snapshot, self._exploration = pool, snapshot, exploration
        self._replay, self._progress, self._config = replay, progress, config
        self.can_fail = pool.runs_user_code
        self.unlogged_episodes: list[Episode] = []
        self._time_steps: list[TimeStepBatch] = []
        self._actions: list[np.ndarray] = []
        self._gaps: list[np.ndarray] = []
        self._returns, self.lengths = [0.0] * pool.size, [0] * pool.size
        self._info, self._final_info = InfoAverager(), InfoAverager()
        self._has_just_reset = False
        self._longest_episode = progress.find_longest_recent_episode()
        self._first_episode_steps: int | None = None
        self._needs_gaps = config.n_step_correction and config.n_steps > 1
        self._base_seed = config.derive_seed()

    @property
    def is_between_episodes(self) -> bool:
        """For a single environment, whether its current episode has no step yet."""
        return self.pool.needs_reset or self._has_just_reset

    @property
    def steps(self) -> int:
        """The step count, including the steps that `flush` has not added yet."""
        return self.pool.steps

    def compute_exploration_rate(self) -> float:
        return self._exploration.compute_exploration_rate(max(self.steps, self._progress.steps))

    def pop_info_means(self) -> dict[str, float]:
        """Returns the means of the numbers in `info`, over steps and over episodes' last steps."""
        groups = {"info": self._info.pop_means(), "final_info": self._final_info.pop_means()}
        return {f"{prefix}_{name}": x for prefix in groups for name, x in groups[prefix].items()}

    def begin_iteration(self) -> None:
        """Episodes' lengths take effect only here, so that workers need not wait for each other."""
        self._snapshot.refresh()
        if self._progress.episodes:
            self._scheduler.set_episode_length(max(self._longest_episode, *self.lengths))
        if self._first_episode_steps is not None:
            self._exploration.extend_decay(self._first_episode_steps)

    def collect(self, stop_step: int, on_step: Callable[[], object]) -> None:
        pool = self.pool
        pool.steps = self._progress.steps
        if pool.needs_reset:
            seed = np.random.default_rng([self._config.seed or 0, pool.steps]).integers(2**30)
            time_steps = pool.reset(int(seed))
            self._reset_exploration(time_steps)
            self._record_step(time_steps, np.zeros(pool.size, np.int64), np.zeros(pool.size))
            self._scheduler.restart()
            self._returns, self.lengths = [0.0] * pool.size, [0] * pool.size
            pool.needs_reset = False
        while pool.steps < stop_step:
            self._take_steps(stop_step, on_step)

    def _take_steps(self, stop_step: int, on_step: Callable[[], object]) -> None:
        """Advances towards `stop_step`, here by one step of every active environment."""
        on_step()
        pool, step = self.pool, self.pool.steps
        pool.active_count = count = self._scheduler.begin_step(step)
        q_values, masks = self._compute_q_values(count, step), pool.masks[:count]
        actions = self._exploration.select_actions(q_values, masks, np.arange(count), step)
        gaps = self._compute_gaps(q_values, masks, actions, step)
        pool.needs_reset = True  # Stays set if the step fails part-way.
        pool.send(actions)
        time_steps = pool.recv()
        pool.needs_reset = False
        self._record_step(time_steps, actions, gaps)
        if self._has_just_reset:
            self._reset_exploration(time_steps)

    def _compute_q_values(self, env_count: int, step: int) -> np.ndarray:
        arrays = [x[:env_count] for x in self.pool.observations]
        return self._snapshot.compute_q_values(arrays, self._base_seed + step)

    def _compute_gaps(
        self, q_values: np.ndarray, masks: np.ndarray, actions: np.ndarray, step: int
    ) -> np.ndarray:
        if not self._needs_gaps or step < self._config.learning_starts:
            return np.full(len(actions), UNKNOWN_GAP)
        return compute_action_gaps(q_values, masks if self.pool.env_spec.masked else None, actions)

    def _reset_exploration(self, time_steps: TimeStepBatch) -> None:
        self._exploration.reset(time_steps.env_indices[time_steps.events == START])

    def _record_step(
        self, time_steps: TimeStepBatch, actions: np.ndarray, gaps: np.ndarray
    ) -> None:
        """`actions` and `gaps` are by environment. A replaced worker may start inactive ones."""
        self._time_steps.append(time_steps)
        self._actions.append(actions.take(time_steps.env_indices, mode="clip"))
        self._gaps.append(gaps.take(time_steps.env_indices, mode="clip"))
        self.pool.steps += (step_count := int(np.count_nonzero(time_steps.events)))
        self._has_just_reset = step_count < len(time_steps.events)

    def flush(self) -> None:
        self._progress.worker_restarts += self.pool.pop_restart_count()
        if not self._time_steps:
            return
        steps, actions = concatenate_time_steps(self._time_steps), np.concatenate(self._actions)
        gaps = np.concatenate(self._gaps)
        self._time_steps, self._actions, self._gaps = [], [], []
        self._replay.add(create_replay_rows(steps, actions, gaps, self._config))
        episodes = self._track_episodes(steps)
        for info, event in zip(steps.infos, steps.events.tolist(), strict=False):
            if event != START:
                self._info.add(info)
            if event >= TERMINATED:
                self._final_info.add(info)
        if not self._progress.episodes:
            self._first_episode_steps = episodes[0].step if episodes else self.pool.steps
        self._progress.own_steps += self.pool.steps - self._progress.steps
        self._progress.steps = self.pool.steps
        self._progress.record_episodes(episodes)
        self.unlogged_episodes += episodes

    def _track_episodes(self, steps: TimeStepBatch) -> list[Episode]:
        """Accumulates returns and lengths, and returns the episodes that ended."""
        returns, lengths, episodes, step = self._returns, self.lengths, [], self._progress.steps
        columns = steps.env_indices.tolist(), steps.rewards.tolist(), steps.events.tolist()
        for env, reward, event in zip(*columns, strict=True):
            if event != START:
                step += 1
                returns[env] += reward
                lengths[env] += 1
            # A START in the middle of an episode follows the death of its worker.
            if event >= TERMINATED or (event == START and lengths[env]):
                episodes.append(Episode(step, env, returns[env], lengths[env], event != TERMINATED))
                self._longest_episode = max(self._longest_episode, lengths[env])
                returns[env], lengths[env] = 0.0, 0
        return episodes
