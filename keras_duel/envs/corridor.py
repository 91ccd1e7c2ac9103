"""The corridor of Wang et al. 2016, with its exact Q-values."""

from typing import Any

import gymnasium as gym
import numpy as np

_HEIGHT, _LENGTH, _JUNCTION_ROW = 10, 50, 4
_MOVES = {"UP": (0, 1), "DOWN": (0, -1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
_CELLS = [
    *((0, y) for y in range(_HEIGHT)),
    *((x, _JUNCTION_ROW) for x in range(1, _LENGTH + 1)),
    *((_LENGTH + 1, y) for y in range(_HEIGHT)),
]
_TERMINAL_REWARDS = {(0, _HEIGHT - 1): 0.1, (_LENGTH + 1, _HEIGHT - 1): 1.0}
_CELL_PIXELS = 12


class Corridor(gym.Env):
    """Two vertical corridors of 10 cells, joined by a horizontal one of 50.

    An episode starts at the bottom left, and ends at the top left with a reward of 0.1 or at the
    top right with 1. The observation is the cell's number. The actions are up, down, left, right,
    and no-ops for the rest.

    Args:
        num_actions: From 5 to 1,000.
        render_mode: None or `"rgb_array"`.

    Attributes:
        next_states: `(states, actions)`, the next state of each action.
        rewards: `(states, actions)`, its reward.
        terminal: `(states,)`, the cells that end an episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, num_actions: int = 5, render_mode: str | None = None) -> None:
        if not isinstance(num_actions, int) or not 5 <= num_actions <= 1_000:
            raise ValueError(
                f"num_actions must be an integer from 5 to 1,000. Received: {num_actions!r}."
            )
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(len(_CELLS))
        self.action_space = gym.spaces.Discrete(num_actions)
        cell_indices = {cell: i for i, cell in enumerate(_CELLS)}
        moves = [*_MOVES.values(), *[(0, 0)] * (num_actions - len(_MOVES))]
        self.next_states = np.array(
            [
                [cell_indices.get((x + dx, y + dy), i) for dx, dy in moves]
                for (x, y), i in cell_indices.items()
            ]
        )
        cell_rewards = np.array([_TERMINAL_REWARDS.get(cell, 0.0) for cell in _CELLS])
        self.terminal = cell_rewards > 0
        self.rewards = cell_rewards[self.next_states] * ~self.terminal[:, None]
        self._state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward = float(self.rewards[self._state, action])
        self._state = int(self.next_states[self._state, action])
        return self._state, reward, bool(self.terminal[self._state]), False, {}

    def render(self) -> Any:
        image = np.zeros((_HEIGHT, _LENGTH + 2, 3), np.uint8)
        for i, (x, y) in enumerate(_CELLS):
            green_blue_level = 160 - 160 * _TERMINAL_REWARDS[x, y] if self.terminal[i] else 255
            image[-1 - y, x] = (
                (40, 90, 255) if i == self._state else (255, green_blue_level, green_blue_level)
            )
        return image.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)

    def get_action_meanings(self) -> list[str]:
        return [*_MOVES, *["NOOP"] * (self.rewards.shape[1] - len(_MOVES))]

    def policy(self, gamma: float = 0.99, epsilon: float = 0.0) -> np.ndarray:
        """Returns the probabilities `(states, actions)` of the epsilon-greedy optimal policy.

        Args:
            gamma: The discount factor, in (0, 1).
            epsilon: The probability of a random action.
        """
        if not (0 < gamma < 1 and 0 <= epsilon <= 1):
            raise ValueError(
                f"gamma must be in (0, 1) and epsilon in [0, 1]. Received: {gamma} and {epsilon}."
            )
        q_values = np.zeros(self.rewards.shape)
        for _ in _CELLS:  # No optimal path is longer than this.
            q_values = self._apply_bellman_backup(q_values.max(axis=1), gamma)
        actions = q_values.shape[1]
        return epsilon / actions + (1 - epsilon) * np.eye(actions)[q_values.argmax(axis=1)]

    def q_values(self, gamma: float = 0.99, epsilon: float = 0.0) -> np.ndarray:
        """Returns that policy's exact Q-values, with no time limit; Q* when epsilon is 0.

        Args:
            gamma: The discount factor, in (0, 1).
            epsilon: The probability of a random action.
        """
        probabilities = self.policy(gamma, epsilon) * ~self.terminal[:, None]
        moves = np.zeros((len(_CELLS), len(_CELLS)))
        np.add.at(moves, (np.arange(len(_CELLS))[:, None], self.next_states), probabilities)
        rewards = (probabilities * self.rewards).sum(axis=1)
        return self._apply_bellman_backup(
            np.linalg.solve(np.eye(len(_CELLS)) - gamma * moves, rewards), gamma
        )

    def _apply_bellman_backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        return (self.rewards + gamma * values[self.next_states]) * ~self.terminal[:, None]
