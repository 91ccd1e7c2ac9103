"""CartPole with 40 actions: each of its two pushes, twenty times over."""

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformAction


def make(**kwargs):
    actions = gym.spaces.Discrete(40)
    return TransformAction(CartPoleEnv(**kwargs), lambda action: action % 2, actions)


gym.register("CartPole40-v0", make, max_episode_steps=500)
