"""DQN against Double DQN on a noisy task whose Q* is known. Writes overestimation.png."""

import gymnasium as gym
import numpy as np
import tyro
from matplotlib.figure import Figure
from scipy.stats import bootstrap

from keras_duel import Agent

GAMMA, LENGTH, PAY = 0.95, 10, 0.1


class Casino(gym.Env):
    """Ten rounds in which all 20 bets pay 0.1 on average, with unit noise.

    The observation is the round, and four numbers that mean nothing.
    """

    observation_space = gym.spaces.Box(0, LENGTH, (5,))
    action_space = gym.spaces.Discrete(20)

    def _observe(self):
        return np.float32([self.round, *self.np_random.random(4)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self._observe(), {}

    def step(self, action):
        self.round += 1
        return self._observe(), self.np_random.normal(PAY), self.round == LENGTH, False, {}


# Every policy is optimal. This is Q*, averaged over the rounds.
TRUE_VALUE = np.mean([PAY * (1 - GAMMA**left) / (1 - GAMMA) for left in range(1, LENGTH + 1)])


def train(double, seed, steps):
    agent = Agent(
        Casino,
        double=double,
        dueling=False,
        n_steps=1,
        gamma=GAMMA,
        total_steps=steps,
        exploration_steps=5_000,
        final_learning_rate_fraction=1.0,
        target_update_interval=1_000,
        log_interval=1_000,
        eval_interval=1_000,
        eval_episodes=100,
        seed=seed,
    )
    return agent.fit(verbose=0).history


def main(steps: int = 20_000, seeds: int = 10):
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.subplots()
    for color, name, double in ("C3", "DQN", False), ("C0", "Double DQN", True):
        runs = [train(double, seed, steps) for seed in range(seeds)]
        for metric, style in ("predicted_value", "-"), ("discounted_return", ":"):
            values = np.array([run[f"eval_{metric}"] for run in runs])
            low, high = bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
            label = f"{name}, {metric.replace('_', ' ')}"
            panel.plot(runs[0]["step"], values.mean(axis=0), style, color=color, label=label)
            panel.fill_between(runs[0]["step"], low, high, color=color, alpha=0.15, lw=0)
            print(f"{label}: {values[:, -1].mean():.2f} ({low[-1]:.2f} to {high[-1]:.2f})")
    print(f"Q*: {TRUE_VALUE:.2f}")
    panel.axhline(TRUE_VALUE, color="black", linewidth=1, label="Q*")
    panel.set(xlabel="Environment steps", ylabel="Mean over the states of an evaluation")
    figure.legend(loc="outside upper center", ncols=3, fontsize="small")
    figure.savefig("overestimation.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
