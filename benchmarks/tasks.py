"""Two small environments with observation types that Gymnasium's own tasks lack."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


def split_cartpole() -> gym.Env:
    """CartPole with the cart and the pole under separate keys."""
    pair = spaces.Box(-np.inf, np.inf, (2,))
    return TransformObservation(
        gym.make("CartPole-v1"),
        lambda state: {"cart": state[:2], "pole": state[2:]},
        spaces.Dict(cart=pair, pole=pair),
    )


class RgbCatch(gym.Env):
    """Move a green paddle under a falling red ball, on a 64x64 screen of 8x8 cells."""

    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        self.ball, self.paddle = self.np_random.integers(8, size=2)
        return self._screen(), {}

    def step(self, action):
        self.row += 1
        self.paddle = min(7, max(0, self.paddle + int(action) - 1))
        landed = self.row == 7
        return self._screen(), float(landed and self.ball == self.paddle), landed, False, {}

    def _screen(self):
        cells = np.zeros((8, 8, 3), np.uint8)
        cells[self.row, self.ball, 0] = cells[7, self.paddle, 1] = 255
        return cells.repeat(8, axis=0).repeat(8, axis=1)


gym.register("SplitCartPole-v0", split_cartpole)
gym.register("RgbCatch-v0", RgbCatch)
