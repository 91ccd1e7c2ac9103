"""Named groups of settings. Each lists what differs from the defaults of `Config`."""

from typing import Any

from keras_duel.config.settings import Config

# Convolutions are costly, so each step is replayed less often.
_IMAGE: dict[str, Any] = {
    "total_steps": 400_000,
    "num_envs": 32,
    "learning_starts": 5_000,
    "train_interval": 32,
    "gradient_steps": 2,
    "batch_size": 64,
    "buffer_size": 200_000,
    "learning_rate": 5e-4,
    "stream_units": 256,
    "log_interval": 5_000,
}
#: Turns off what the published agents, and runs of formats 1 and 2, do not have.
UNADAPTED: dict[str, Any] = {
    "normalize_rewards": False,
    "n_step_correction": False,
    "adaptive_num_envs": False,
    "adaptive_exploration": False,
    "negative_slope": 0.0,
}
_ATARI = (
    _IMAGE
    | UNADAPTED
    | {
        "head_type": "categorical",
        "image_torso": "pooling",
        "random_shift_pixels": 1,
        "stream_layer_norm": True,
        "n_steps": 5,
        "prioritized": True,
        "final_learning_rate_fraction": 0.05,
        "optimizer_epsilon": 1e-5,
        "max_grad_norm": 10.0,
        "huber_delta": 1.0,  # For an agent with another head.
        "exploration_final_eps": 0.01,
        "exploration_steps": 20_000,
        "exploration_hold": 100,
        "eval_episodes": 4,
        "eval_epsilon": 0.001,
    }
)
#: The settings whose default depends on the problem or the release.
ADAPTIVE_SETTINGS = frozenset(_ATARI)

_DQN_2015 = UNADAPTED | {
    "double": False,
    "dueling": False,
    "n_steps": 1,
    "total_steps": 50_000_000,
    "num_envs": 1,
    "learning_starts": 50_000,
    "train_interval": 4,
    "batch_size": 32,
    "buffer_size": 1_000_000,
    "target_update_interval": 10_000,
    "optimizer": "centered_rmsprop",
    "learning_rate": 2.5e-4,
    "final_learning_rate_fraction": 1.0,
    # The papers' 0.01 belongs to a loss summed over the batch; ours is a mean.
    "optimizer_epsilon": 0.01 / 32**2,
    "max_grad_norm": None,
    "huber_delta": 1.0,
    "exploration_final_eps": 0.1,
    "exploration_steps": 1_000_000,
    "exploration_hold": 1,
    "image_torso": "nature",
    "stream_units": 512,
    "layer_norm": False,
    "normalize_observations": False,
    "sticky_actions": 0.0,
    "log_interval": 10_000,
    "eval_interval": 1_000_000,
    "eval_episodes": 100,
    "eval_epsilon": 0.05,
}
_DOUBLE_2016 = _DQN_2015 | {
    "double": True,
    "target_update_interval": 30_000,
    "exploration_final_eps": 0.01,
    "eval_epsilon": 0.001,
}
# The paper says only that its rate is slightly below Double DQN's, so 2e-4 is our choice.
_DUELING_2016 = _DOUBLE_2016 | {"dueling": True, "max_grad_norm": 10.0, "learning_rate": 2e-4}

PRESETS: dict[str, dict[str, Any]] = {
    "vector": {},
    "image": _IMAGE,
    "atari": _ATARI,
    "dqn-2015": _DQN_2015,
    "double-2016": _DOUBLE_2016,
    "dueling-2016": _DUELING_2016,
    "prioritized-dueling-2016": _DUELING_2016
    | {
        "learning_rate": 6.25e-5,
        "prioritized": True,
        "prioritization": "rank",
        "priority_alpha": 0.7,
        "priority_beta": 0.5,
    },
    "rainbow-2018": _DUELING_2016
    | {
        "head_type": "categorical",
        "support_limit": 10.0,
        "noisy_nets": True,
        "n_steps": 3,
        "prioritized": True,
        "priority_alpha": 0.5,
        "learning_starts": 20_000,
        "target_update_interval": 8_000,
        "optimizer": "adam",
        "learning_rate": 6.25e-5,
        "optimizer_epsilon": 1.5e-4,
        "huber_delta": None,
        "exploration_initial_eps": 0.0,
        "exploration_final_eps": 0.0,
        "exploration_steps": 0,
    },
}


def get_preset(name: str) -> Config:
    """Returns the named preset with every field set, so that it overrides any other."""
    if name not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}. Received: {name!r}.")
    return Config(**(Config().model_dump() | PRESETS[name]))


def get_dataset_settings(row_count: int, base: Config) -> dict[str, Any]:
    """Returns the defaults that go over `base` for a dataset of `row_count` observations."""
    updates = min(max(row_count // 8, 4_096), 200_000)
    return {
        "total_steps": updates * base.train_interval // base.gradient_steps,
        # Returns are of 1 step, so each target update carries a reward only 1 step further.
        "target_update_interval": min(base.target_update_interval, 320),
        "buffer_size": max(row_count, base.buffer_size),
    }
