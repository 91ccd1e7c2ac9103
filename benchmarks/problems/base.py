"""A finite MDP that is both a Gymnasium environment and a model for dynamic programming."""

import abc

import gymnasium as gym
import numpy as np


class Problem(gym.Env, abc.ABC):
    """A state is a tuple of integers. The methods broadcast over arrays of them.

    Attributes:
        state_sizes: The number of values of each integer that the solver covers.
        noise_probabilities: The distribution of the random integer that each step draws.
        episode_length: The step at which an episode is truncated.
        myopic_horizon: The steps until an action first has its intended effect on the reward.
    """

    state_sizes: tuple[int, ...]
    initial_state: tuple[int, ...]
    noise_probabilities: np.ndarray
    episode_length: int
    myopic_horizon = 1

    @abc.abstractmethod
    def compute_transition(self, state, action, noise):
        """Returns the next state, the reward, and whether the episode terminates."""

    @abc.abstractmethod
    def compute_observation(self, state):
        """Returns the elements of the observation, in natural units."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self.initial_state
        self._noises = self.sample_noises(self.np_random, self.episode_length).tolist()
        return self._get_observation(), {}

    def step(self, action):
        transition = self.compute_transition(self._state, int(action), self._noises.pop())
        self._state, reward, terminated = transition
        return self._get_observation(), float(reward), bool(terminated), not self._noises, {}

    def sample_noises(self, rng, shape):
        return rng.choice(len(self.noise_probabilities), shape, p=self.noise_probabilities)

    def _get_observation(self):
        return np.array(self.compute_observation(self._state), self.observation_space.dtype)


def clip(value, low, high):
    """Like `np.clip`, and 20 times faster on Python integers."""
    return value + (low - value) * (value < low) + (high - value) * (value > high)


def compute_poisson_probabilities(mean, count):
    """Returns the probabilities of 0 to `count - 1`; the last includes the tail."""
    probabilities = np.exp(-mean) * np.cumprod([1, *(mean / np.arange(1, count))])
    probabilities[-1] += 1 - probabilities.sum()
    return probabilities
