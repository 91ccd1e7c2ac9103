"""A grid battery that trades on an hourly electricity price."""

import numpy as np
from gymnasium import spaces

from benchmarks.problems.base import Problem, clip

_HOURS = np.arange(24)
#: Cents per kWh, with a morning and an evening peak.
_DAILY_PRICES = 8 + 5 * np.exp(-((_HOURS - 8) ** 2) / 6) + 10 * np.exp(-((_HOURS - 19) ** 2) / 6)


class Battery(Problem):
    """Moves up to 1 MWh an hour in or out of 4 MWh, losing 7% each way. Rewards are in cents."""

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(5)
    state_sizes = 9, 24, 7
    initial_state = 0, 0, 3
    noise_probabilities = np.array([0.15, 0.7, 0.15])
    episode_length = 168
    myopic_horizon = 2

    def compute_transition(self, state, action, noise):
        charge, hour, market = state
        next_charge = clip(charge + action - 2, 0, 8)
        stored_kwh = 500 * (next_charge - charge)
        bought_kwh = stored_kwh * ((stored_kwh > 0) / 0.93 + (stored_kwh < 0) * 0.93)
        next_state = next_charge, (hour + 1) % 24, clip(market + noise - 1, 0, 6)
        return next_state, -bought_kwh * self._compute_price(hour, market), False

    def compute_observation(self, state):
        """Charge in Wh, seconds since midnight, and the price in dollars per Wh."""
        charge, hour, market = state
        return 500_000 * charge, 3_600 * hour, 1e-5 * self._compute_price(hour, market)

    def _compute_price(self, hour, market):
        return _DAILY_PRICES[hour] * (0.55 + 0.15 * market)
