"""An environment for workers. This module imports no TensorFlow, so that they start quickly."""

import os
import random
import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class SimulatorError(Exception):
    pass


class Dispatch(gym.Env):
    """Assigns jobs to queues that are not full, for 25 to 45 steps. It can fail at a given step."""

    action_space = spaces.Discrete(3, start=1)
    observation_space = spaces.Dict(
        {"queues": spaces.Box(0, 9, (3,), np.float32), "time": spaces.Box(0, 99, (1,), np.float32)}
    )

    def __init__(self, max_delay=0.0, raise_at=None, die_at=None):
        self._max_delay, self._raise_at, self._die_at = max_delay, raise_at, die_at
        self._step_count = 0

    def _observe(self):
        mask = (self._queues < 3) | (self._queues == self._queues.min())
        observation = {"queues": self._queues.clip(0, 9), "time": np.float32([self._time])}
        return observation, {"action_mask": mask, "backlog": self._queues.sum()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._queues, self._time = np.zeros(3, np.float32), 0
        self._length = self.np_random.integers(25, 46)
        return self._observe()

    def step(self, action):
        self._step_count += 1
        if self._step_count == self._raise_at:
            raise SimulatorError("the solver failed")
        if self._step_count == self._die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(random.uniform(0, self._max_delay))
        self._queues[action - 1] += 1
        self._queues -= (self._queues > 0) & (self.np_random.random(3) < (0.2, 0.4, 0.6))
        self._time += 1
        observation, info = self._observe()
        return observation, -250.0 * info["backlog"], self._time == self._length, False, info
