"""Dynamic pricing of the seats of one flight."""

import numpy as np
from gymnasium import spaces

from benchmarks.problems.base import Problem, clip

_DAY_COUNT = 30
_DEPARTURE_TIME = 1_800_000_000


class Pricing(Problem):
    """Sets one of 8 daily fares for 30 seats. Later customers pay more. Rewards are in cents."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(8)
    state_sizes = 31, _DAY_COUNT + 1
    initial_state = 30, 0
    noise_probabilities = np.full(20, 1 / 20)
    episode_length = _DAY_COUNT

    def compute_transition(self, state, action, noise):
        seats, day = state
        fare = 6_000 + 4_000 * action
        mean_demand = 7 * np.exp(-fare / (6_000 + 300 * day))
        sold = clip(np.int64(2 * mean_demand * (noise + 0.5) / 20 + 0.5), 0, seats)
        is_over = (sold == seats) | (day + 1 >= _DAY_COUNT)
        return (seats - sold, day + 1), fare * sold, is_over

    def compute_observation(self, state):
        """Seats left, and the Unix time."""
        seats, day = state
        return seats, _DEPARTURE_TIME - 86_400 * (_DAY_COUNT - day)
