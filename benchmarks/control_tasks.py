"""The classic control tasks, the scores that solve them, and RL Zoo's tuned DQN settings."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Task:
    """`steps` is our budget and `zoo_steps` RL Zoo's. A policy is checked each `interval` steps."""

    score: float
    steps: int
    interval: int
    zoo_steps: int
    zoo: dict[str, Any]


def _zoo(*values: float) -> dict[str, Any]:
    names = (
        *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
        *("target_update_interval", "gradient_steps", "train_freq"),
        *("exploration_fraction", "exploration_final_eps"),
    )
    return dict(zip(names, values, strict=True))


_STEADY = _zoo(6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1)
_BURSTS = _zoo(2.3e-3, 64, 100_000, 1_000, 0.99, 10, 128, 256, 0.16, 0.04)
_MOUNTAIN = _zoo(4e-3, 128, 10_000, 1_000, 0.98, 600, 8, 16, 0.2, 0.07)
TASKS = {
    "CartPole-v1": Task(475, 100_000, 2_048, 50_000, _BURSTS),
    "Acrobot-v1": Task(-90, 100_000, 4_096, 100_000, _STEADY),
    "MountainCar-v0": Task(-120, 100_000, 4_096, 120_000, _MOUNTAIN),
    "LunarLander-v3": Task(200, 200_000, 8_192, 100_000, _STEADY),
}
