"""The work that every library is timed on."""

from dataclasses import dataclass

EPSILON = 0.05
LEARNING_RATE = 1e-4
BUFFER_SIZE = 50_000
WARM_UP = 1_024
TARGET_INTERVAL = 2_048


@dataclass(frozen=True)
class Workload:
    """`gradient_steps` updates of `batch_size` follow each `train_interval` environment steps."""

    env: str
    num_envs: int
    width: int
    gradient_steps: int
    batch_size: int
    train_interval: int
    images: bool = False

    @property
    def atari(self) -> bool:
        return self.env.startswith("ALE/")


MAIN = {
    "small": Workload("CartPole-v1", 1, 64, 1, 32, 4),
    "burst": Workload("CartPole-v1", 1, 256, 128, 64, 256),
    "wide": Workload("CartPole-v1", 16, 256, 1, 128, 16),
    "atari": Workload("ALE/Pong-v5", 8, 512, 2, 32, 8, images=True),
    "atari-wide": Workload("ALE/Pong-v5", 32, 512, 1, 256, 32, images=True),
}

# Nothing in the library was tuned on these. They are timed against SB3 alone.
HELD_OUT = {
    "lunar-lander": Workload("LunarLander-v3", 1, 256, 4, 128, 4),
    "dict": Workload("benchmarks.tasks:SplitCartPole-v0", 4, 128, 1, 64, 4),
    "masked": Workload("Taxi-v4", 1, 64, 1, 32, 4),
    "rgb": Workload("benchmarks.tasks:RgbCatch-v0", 4, 512, 1, 32, 4, images=True),
    "breakout": Workload("ALE/Breakout-v5", 16, 512, 2, 64, 16, images=True),
}

WORKLOADS = MAIN | HELD_OUT
