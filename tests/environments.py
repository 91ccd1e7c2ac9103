"""Small environments whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ScriptedEnv(gym.Env):
    """Observes (episode, time, length). Odd episodes are truncated; the reward is the time."""

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length
        self.episode = 0
        self.buffer = np.zeros(3, np.float32)

    def _observe(self):
        self.buffer[:] = self.episode, self.time, self.length
        return self.buffer  # The same array each time, which Gymnasium's API allows.

    def reset(self, *, seed=None, options=None):
        self.episode = 0 if seed is not None else self.episode + 1
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        ended, odd = self.time == self.length, self.episode % 2 == 1
        return self._observe(), float(self.time), ended and not odd, ended and odd, {}


class CopyingScriptedEnv(ScriptedEnv):
    """For Gymnasium's frame stack and same-step mode, which keep observations without copying."""

    def _observe(self):
        return super()._observe().copy()


class ConstantEnv(gym.Env):
    """One state and a reward of 1 for ever, unless `length` ends it with the flags given."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=None, terminated=True, truncated=False):
        self.length, self.flags = length, (terminated, truncated)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        flags = self.flags if self.time == self.length else (False, False)
        return np.ones(1, np.float32), 1.0, *flags, {}


class ContextualBanditEnv(gym.Env):
    """One step. The observation is one of two members of a space; each has its own right action."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(3)
        self.observations = _sample_distinct_pair(self.observation_space)
        self.correct_actions = _sample_distinct_pair(self.action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.integers(2)
        return self.observations[self.context], {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.array_equal(action, self.correct_actions[self.context]))
        return self.observations[self.context], reward, True, False, {}


def _sample_distinct_pair(space):
    space.seed(1)
    first = second = space.sample()
    while np.array_equal(spaces.flatten(space, first), spaces.flatten(space, second)):
        second = space.sample()
    return first, second


class MaskedEnv(gym.Env):
    """Action a pays a, and one random action is forbidden at each of three steps."""

    action_space = spaces.Discrete(3)

    def __init__(self, via="info"):
        self.via = via
        self.observation_space = spaces.Box(0, 3, (1,))
        if via == "observation":
            self.observation_space = spaces.Dict(
                time=self.observation_space, action_mask=spaces.MultiBinary(3)
            )
        if via == "method":
            self.action_masks = self._mask

    def _mask(self):
        return self.mask

    def _observe(self):
        self.mask = np.ones(3, np.int8) * (self.time < 3)
        self.mask[self.np_random.integers(3)] = 0
        time = np.array([self.time], np.float32)
        if self.via == "observation":
            return {"time": time, "action_mask": self.mask}, {}
        return time, {"action_mask": self.mask} if self.via == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.time += 1
        observation, info = self._observe()
        return observation, float(action), self.time == 3, False, info


class ImageAndVectorEnv(gym.Env):
    """The right action is the lit half of an image, flipped when a sensor reads above 1,000."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 12, 12), np.uint8), sensor=spaces.Box(-np.inf, np.inf, (1,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        half, flip = self.np_random.integers(2, size=2)
        camera = self.np_random.integers(30, size=(3, 12, 12), dtype=np.uint8)
        camera[:, 6 * half : 6 * half + 6] += 200
        sensor = np.float32([999.5 + flip + self.np_random.uniform(-0.2, 0.2)])
        self.correct_action, self.observation = half ^ flip, {"camera": camera, "sensor": sensor}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.correct_action), True, False, {}


class FaultInjectionWrapper(gym.Wrapper):
    """Passes step number `at` through `change`."""

    def __init__(self, env, step_index, transform):
        super().__init__(env)
        self.step_index, self.transform, self.count = step_index, transform, 0

    def step(self, action):
        self.count += 1
        result = self.env.step(action)
        return self.transform(*result) if self.count == self.step_index else result
