"""Environments that go wrong in a study's worker."""

import os
import signal
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class FaultInjectionEnv(CartPoleEnv):
    """At step 30, if `trigger_path` exists, deletes it and then raises or sends SIGKILL."""

    def __init__(self, trigger_path="", sends_sigkill=False, reward=1.0):
        super().__init__()
        self.trigger_path, self.sends_sigkill, self.reward, self.count = (
            trigger_path,
            sends_sigkill,
            reward,
            0,
        )

    def step(self, action):
        self.count += 1
        if self.count == 30 and self.trigger_path and Path(self.trigger_path).exists():
            Path(self.trigger_path).unlink()
            if self.sends_sigkill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("The `simulator`\n<b>crashed</b>.")
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest


gym.register("FaultInjection-v0", FaultInjectionEnv, max_episode_steps=200)
