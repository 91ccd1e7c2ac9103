"""Train on your own environment, with a Dict observation in raw units and an action mask."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from keras_duel import Agent


class Battery(gym.Env):
    """Sell (-1), hold (0) or buy (+1) one kWh each hour of a day, at a changing price."""

    observation_space = spaces.Dict(
        hour=spaces.Discrete(25),
        charge_wh=spaces.Box(0, 4_000, ()),
        price=spaces.Box(0, np.inf, ()),
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = self.charge_wh = 0
        return self._observe()

    def step(self, action):
        reward = -action * self.price
        self.charge_wh += 1_000 * action
        self.hour += 1
        observation, info = self._observe()
        return observation, reward, self.hour == 24, False, info

    def _observe(self):
        self.price = 0.3 - 0.15 * np.cos(self.hour * np.pi / 6) + self.np_random.uniform(0, 0.05)
        observation = {
            "hour": self.hour,
            "charge_wh": np.array(self.charge_wh, np.float32),
            "price": np.array(self.price, np.float32),
        }
        return observation, {"action_mask": [self.charge_wh > 0, True, self.charge_wh < 4_000]}


agent = Agent(Battery, total_steps=30_000, exploration_steps=10_000, seed=0)
agent.fit()
print(agent.evaluate(episodes=20))

observation, info = agent.make_env().reset(seed=0)
print("At midnight:", agent.act(observation, action_mask=info["action_mask"]))
