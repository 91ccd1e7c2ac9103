"""Selects how many environments to step, so that each completes episodes within the budget."""

import math

from keras_duel.config.settings import Config

_MIN_EPISODES_PER_ENV = 3


class EnvScheduler:
    """The environments that are not selected wait in their episodes."""

    def __init__(self, config: Config, size: int, time_limit: int) -> None:
        self._config, self._size = config, size
        self._episode_length = time_limit or math.inf
        # With divisors of `size`, a multiple of it is always reached exactly.
        self._counts = [count for count in range(size, 0, -1) if size % count == 0]
        self._active_count, self._steps_until_selection = size, 0

    def set_episode_length(self, length: int) -> None:
        """Replaces the time limit by the length of the longest episode so far."""
        self._episode_length = max(length, 1)

    def begin_step(self, step: int) -> int:
        """Returns the number of environments to step, which are the first ones."""
        if not self._config.adaptive_num_envs:
            return self._size
        if self._steps_until_selection == 0:
            budget = max(self._config.total_steps, step)
            limit = budget / (_MIN_EPISODES_PER_ENV * self._episode_length)
            self._active_count = next((count for count in self._counts if count <= limit), 1)
            self._steps_until_selection = self._size
        self._steps_until_selection -= self._active_count
        return self._active_count

    def restart(self) -> None:
        """Is called when every environment is reset."""
        self._steps_until_selection = 0
