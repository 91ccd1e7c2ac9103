"""Scores any library's policy on the same seeded episodes."""

import numpy as np


def compute_total_return(envs: list, act, first_seed: int, gamma: float = 1.0) -> float:
    """Plays one episode in each environment. `act` maps a batch of observations to actions."""
    observations = np.stack([env.reset(seed=first_seed + i)[0] for i, env in enumerate(envs)])
    running_indices, total, discount = set(range(len(envs))), 0.0, 1.0
    while running_indices:
        actions = act(observations)
        for i in list(running_indices):
            observations[i], reward, terminated, truncated, _ = envs[i].step(int(actions[i]))
            total += discount * reward
            if terminated or truncated:
                running_indices.remove(i)
        discount *= gamma
    return total
