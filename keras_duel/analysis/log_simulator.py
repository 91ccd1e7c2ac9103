"""Simulates a policy by stitching logged transitions together (after Fonteneau et al. 2010).

A step takes the outcome of a nearby logged state with the same action, and adjusts it linearly for
the difference between the two states. Unlike fitted Q evaluation, this cannot diverge, and the
distance to that neighbour shows where the policy has left the logs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Each step searches this share of the rows, so an outcome is drawn from about 4 neighbours.
_SEARCHED_FRACTION, _MAX_SEARCHED_ROWS = 0.25, 4_096
_RIDGE = 1e-3
# A neighbour is too far beyond this quantile of the logged rows' own distances, or the minimum.
_RADIUS_QUANTILE, _MIN_RADIUS = 0.99, 0.25
_RADIUS_SAMPLE_COUNT = 2_048

#: From simulated states, and the index of the logged state that each derives from, to actions.
type StatePolicy = Callable[[np.ndarray, np.ndarray], np.ndarray]


class LoggedTransitions(NamedTuple):
    """Transitions between rows of `states`.

    Attributes:
        states: `(states, size)` standardised values. The first `numeric_size` are numbers, and the
            rest one-hot categories.
        starts: The states in which episodes begin.
    """

    states: np.ndarray
    numeric_size: int
    starts: np.ndarray
    sources: np.ndarray
    successors: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray

    def select(self, rows: np.ndarray) -> LoggedTransitions:
        return LoggedTransitions(*self[:3], *(x[rows] for x in self[3:]))


class Simulation(NamedTuple):
    """Means over simulated episodes.

    Attributes:
        length: The discounted number of steps.
        unsupported_value: The part of `value` from steps that had no near neighbour.
        unsupported_length: Their part of `length`.
    """

    value: float
    length: float
    unsupported_value: float
    unsupported_length: float


class _NeighborIndex:
    """The transitions with one action, in random order."""

    def __init__(self, data: LoggedTransitions, rows: np.ndarray) -> None:
        self.size = min(int(_SEARCHED_FRACTION * len(rows)) + 1, _MAX_SEARCHED_ROWS)
        self.row_count, self.rows = len(rows), np.append(rows, rows[: self.size])
        points = data.states[data.sources[self.rows]]
        self._terms = np.vstack([-2 * points.T, np.vecdot(points, points)])

    def find_neighbors(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        start, padded = (
            rng.integers(self.row_count),
            np.pad(states, [(0, 0), (0, 1)], constant_values=1),
        )
        return self.rows[
            start + (padded @ self._terms[:, start : start + self.size]).argmin(axis=1)
        ]


class LogSimulator:
    """Each instance resamples the logs, so the spread of several includes the sampling error."""

    def __init__(self, data: LoggedTransitions, rng: np.random.Generator) -> None:
        self._data, self._rng, order = data, rng, rng.permutation(len(data.actions))
        rows = rng.choice(order, len(order))
        self._any_action = _NeighborIndex(data, rows)
        self._by_action = {
            action: _NeighborIndex(data, rows[data.actions[rows] == action])
            for action in np.unique(data.actions[rows]).tolist()
        }
        self._jacobian = _fit_jacobian(data.select(rows))
        numbers = data.states[:, : data.numeric_size]
        self._bounds = numbers.min(axis=0), numbers.max(axis=0)
        self._reward_bounds = data.rewards.min(), data.rewards.max()
        sample = order[:_RADIUS_SAMPLE_COUNT]
        states = data.states[data.sources[sample]]
        neighbors = self._find_neighbors(states, data.actions[sample])
        distances = np.linalg.norm(states - data.states[data.sources[neighbors]], axis=1)
        radius = np.quantile(np.append(distances[neighbors != sample], 0), _RADIUS_QUANTILE)
        self._radius = max(radius, _MIN_RADIUS)

    def _find_neighbors(self, states: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        if actions is None:
            return self._any_action.find_neighbors(states, self._rng)
        neighbors = np.empty(len(states), np.int64)
        for action in np.unique(actions).tolist():
            index, is_taken = self._by_action.get(action, self._any_action), actions == action
            neighbors[is_taken] = index.find_neighbors(states[is_taken], self._rng)
        return neighbors

    def simulate(
        self, policy: StatePolicy | None, gamma: float, horizon: int, episode_count: int
    ) -> Simulation:
        """With None for `policy`, each step takes its neighbour's action: the logged policy's."""
        data, numeric, totals = self._data, slice(self._data.numeric_size), np.zeros(4)
        origins = np.resize(self._rng.permutation(data.starts), episode_count)
        states = data.states[origins]
        for step in range(horizon):
            actions = policy(states, origins) if policy else None
            rows = self._find_neighbors(states, actions)
            offsets = states - data.states[data.sources[rows]]
            is_unsupported = np.linalg.norm(offsets, axis=1) > self._radius
            if actions is not None:
                is_unsupported |= data.actions[rows] != actions
            changes = offsets[:, numeric] @ self._jacobian
            rewards = np.clip(data.rewards[rows] + changes[:, -1], *self._reward_bounds)
            sums = rewards.sum(), len(rows), rewards @ is_unsupported, is_unsupported.sum()
            totals += gamma**step * np.array(sums)
            if not (is_running := ~data.terminal[rows]).any():
                break
            states = data.states[origins := data.successors[rows[is_running]]]
            states[:, numeric] = np.clip(
                states[:, numeric] + changes[is_running, :-1], *self._bounds
            )
        return Simulation(*(totals / episode_count).tolist())


def _fit_jacobian(data: LoggedTransitions) -> np.ndarray:
    """Regresses the next numbers and the reward on the numbers, within each action."""
    data, numbers = (
        data.select(~data.terminal | data.terminal.all()),
        data.states[:, : data.numeric_size],
    )
    inputs = numbers[data.sources].astype(np.float64)
    for action in np.unique(data.actions):
        is_taken = data.actions == action
        inputs[is_taken] -= inputs[is_taken].mean(axis=0)
    targets = np.column_stack([numbers[data.successors], data.rewards])
    gram = inputs.T @ inputs + _RIDGE * len(inputs) * np.eye(data.numeric_size)
    return np.linalg.solve(gram, inputs.T @ targets)
