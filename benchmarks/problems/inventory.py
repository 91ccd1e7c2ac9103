"""Lost-sales inventory control with a lead time of 4 steps (Zipkin 2008)."""

import numpy as np
from gymnasium import spaces

from benchmarks.problems.base import Problem, compute_poisson_probabilities


class Inventory(Problem):
    """Orders 0 to 12 units against Poisson(5) demand. A unit left costs 1, and a lost sale 9."""

    observation_space = spaces.Box(0, np.inf, (4,))
    action_space = spaces.Discrete(13)
    state_sizes = 36, 13, 13, 13
    initial_state = 5, 5, 5, 5
    noise_probabilities = compute_poisson_probabilities(5, 22)
    episode_length = 200
    myopic_horizon = 5

    def compute_transition(self, state, action, noise):
        stock, arriving, *in_transit = state
        left, lost = (stock - noise) * (stock > noise), (noise - stock) * (noise > stock)
        return (left + arriving, *in_transit, action), -(left + 9 * lost), False

    def compute_observation(self, state):
        return state
