"""Creates the replay buffer that the settings describe, and estimates its size."""

from typing import Any

from keras_duel.config.settings import MUNCHAUSEN_WEIGHT, Config
from keras_duel.replay.buffer import ReplayBuffer
from keras_duel.replay.samplers import ProportionalSampler, RankBasedSampler, UniformSampler
from keras_duel.replay.storage import ArraySpec, RingStorage
from keras_duel.specs.environment import EnvironmentSpec

_PRIORITY_BYTES_PER_ROW = 40


def _list_frame_specs(env_spec: EnvironmentSpec) -> list[ArraySpec]:
    return [(leaf.shape, leaf.dtype) for leaf in env_spec.observations.leaves]


def estimate_replay_bytes(config: Config, env_spec: EnvironmentSpec) -> int:
    """Returns the size of a full replay buffer, in memory or on disk."""
    row_bytes = RingStorage.compute_row_bytes(_list_frame_specs(env_spec), env_spec.mask_size)
    return (row_bytes + _PRIORITY_BYTES_PER_ROW * config.prioritized) * config.buffer_size


def validate_min_buffer_size(config: Config, env_spec: EnvironmentSpec) -> None:
    minimum = 2 * config.num_envs * (env_spec.observations.frame_stack + 1)
    if config.buffer_size < minimum:
        raise ValueError(
            f"buffer_size must hold two stacks for each environment, here {minimum}. Received: "
            f"{config.buffer_size}. Raise it, or lower num_envs."
        )


def create_replay_buffer(config: Config, env_spec: EnvironmentSpec) -> ReplayBuffer:
    storage = RingStorage(
        config.buffer_size,
        _list_frame_specs(env_spec),
        mask_size=env_spec.mask_size,
        frame_stack=env_spec.observations.frame_stack,
        zero_padding=env_spec.zero_padding,
    )
    storage.set_padding(env_spec.padding_frames)
    prioritized = RankBasedSampler if config.prioritization == "rank" else ProportionalSampler
    alpha = config.priority_alpha
    sampler = prioritized(storage, alpha) if config.prioritized else UniformSampler(storage)
    return create_buffer_over_sampler(sampler, config, [config.seed, 4])


def create_buffer_over_sampler(sampler: UniformSampler, config: Config, seed: Any) -> ReplayBuffer:
    correction = config.n_step_correction, MUNCHAUSEN_WEIGHT * config.munchausen
    return ReplayBuffer(sampler, config.n_steps, config.gamma, seed, *correction)
