"""The built-in exploration strategy."""

import numpy as np

from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.config.settings import Config
from keras_duel.specs.action_selection import select_greedy_actions, select_random_actions
from keras_duel.utils.interpolation import interpolate_linearly


class EZGreedy(ExplorationStrategy):
    """Temporally extended epsilon-greedy (Dabney et al. 2021), with a linear epsilon schedule.

    A random action is repeated n times, with P(n) proportional to 1/n² for n up to
    `exploration_hold`. Repeats start less often than epsilon, so that epsilon remains the fraction
    of random steps.
    """

    #: Whether `select_from_samples` gives the actions, so that environments can run out of step.
    supports_async = True
    state_attributes: tuple[str, ...] = ("first_episode_steps",)

    def __init__(self, config: Config) -> None:
        self._config, self.first_episode_steps = config, 0
        durations = np.arange(1, config.exploration_hold + 1)
        probabilities = durations**-2.0 / np.sum(durations**-2.0)
        self._duration_cdf = probabilities.cumsum()[:-1]
        self._mean_duration = float(probabilities @ durations)
        # Not created in `build`, so not checkpointed: a resumed run resets every environment.
        self._actions = np.zeros(config.num_envs, np.int64)
        self._remaining_steps = np.zeros(config.num_envs, np.int64)

    def reset(self, env_indices: np.ndarray) -> None:
        self._remaining_steps[env_indices] = 0

    def extend_decay(self, step: int) -> None:
        """Records that no episode has ended by `step`, so that its later part is explored too."""
        self.first_episode_steps = step

    def compute_exploration_rate(self, step: int) -> float:
        config = self._config
        if step < config.learning_starts:
            return 1.0
        bounds = config.exploration_initial_eps, config.exploration_final_eps
        decay_steps = config.exploration_steps or 0
        if config.adaptive_exploration:
            decay_steps = max(
                decay_steps, min(2 * self.first_episode_steps, config.total_steps // 2)
            )
        return interpolate_linearly(*bounds, step - config.learning_starts, decay_steps)

    def select_actions(
        self, q_values: np.ndarray, action_masks: np.ndarray, env_indices: np.ndarray, step: int
    ) -> np.ndarray:
        samples = self.draw_samples(len(env_indices))
        return self.select_from_samples(q_values, action_masks, env_indices, step, samples)

    def draw_samples(self, env_count: int) -> np.ndarray:
        """Returns all the randomness of one step, with a column for each environment."""
        return self.rng.random((3, env_count))

    def select_from_samples(
        self,
        q_values: np.ndarray,
        action_masks: np.ndarray,
        env_indices: np.ndarray,
        step: int,
        samples: np.ndarray,
    ) -> np.ndarray:
        epsilon = self.compute_exploration_rate(step)
        if np.count_nonzero(action_masks) < action_masks.size:
            rows = np.arange(len(env_indices))
            self._remaining_steps[env_indices] *= action_masks[rows, self._actions[env_indices]]
            greedy_actions = select_greedy_actions(q_values, action_masks)
        else:
            greedy_actions = q_values.argmax(axis=1)
        remaining = self._remaining_steps[env_indices]
        starts = samples[0] < epsilon / (epsilon + (1 - epsilon) * self._mean_duration)
        if np.count_nonzero(starts):
            starts &= remaining == 0
            random_actions = select_random_actions(samples[1, starts], action_masks[starts])
            self._actions[env_indices[starts]] = random_actions
            remaining[starts] = 1 + self._duration_cdf.searchsorted(samples[2, starts])
        if not np.count_nonzero(remaining):
            return greedy_actions
        is_exploring = remaining > 0
        self._remaining_steps[env_indices] = remaining - is_exploring
        return np.where(is_exploring, self._actions[env_indices], greedy_actions)
