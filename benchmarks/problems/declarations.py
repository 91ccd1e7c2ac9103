"""Small problems with a known answer, declared in ways that defeat fixed defaults."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward


def transform_rewards(env: gym.Env, scale: float = 1.0, offset: float = 0.0) -> gym.Env:
    return TransformReward(env, lambda reward: (reward + offset) * scale)


def scale_observations(env: gym.Env, scale) -> gym.Env:
    space, scale = env.observation_space, np.asarray(scale, env.observation_space.dtype)
    unbounded = spaces.Box(-np.inf, np.inf, space.shape, space.dtype)
    return TransformObservation(env, lambda observation: observation * scale, unbounded)


class Cue(gym.Env):
    """From step `onset` on, a sensor reads `base` or `base + signal`; the matching action pays 1.

    The best return is `length - onset`.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, base, signal, dtype=np.float32, onset=60, length=100):
        self.observation_space = spaces.Box(0, base + 1_000, (1,), dtype)
        self._base, self._signal, self._onset, self._length = base, signal, onset, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = 0
        return self._draw_observation(), {}

    def step(self, action):
        reward = float(self._time >= self._onset and action == self._cue)
        self._time += 1
        return self._draw_observation(), reward, False, self._time == self._length, {}

    def _draw_observation(self):
        self._cue = int(self._time >= self._onset and self.np_random.random() < 0.5)
        return np.array([self._base + self._signal * self._cue], self.observation_space.dtype)


class Gamble(gym.Env):
    """Action 0 pays 0. Action 1 pays 1, or `-loss` with `probability`. The table is noise."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, loss=50, probability=0.1):
        self.observation_space = spaces.Box(0, 1, shape)
        self._loss, self._probability = loss, probability
        self._table = np.random.default_rng(0).random(shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._table, {}

    def step(self, action):
        payoff = -self._loss if self.np_random.random() < self._probability else 1
        return self._table, float(action * payoff), True, False, {}


class History(gym.Env):
    """Replays rows in order, with no declared time limit. Each quarter has its own best action.

    That action pays `offset + 1`, and the others `offset`.
    """

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self, row_count=10_000, offset=0.0):
        self._row_count, self._offset = row_count, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._row = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = self._offset + (action == 4 * self._row // self._row_count)
        self._row += 1
        return np.float32([self._row]), float(reward), self._row == self._row_count, False, {}
