"""Converts the episodes of a Minari dataset to a `Dataset`."""

from typing import Any

import numpy as np

from keras_duel.datasets.dataset import Dataset
from keras_duel.envs.pool import (
    MAX_REWARD,
    START,
    TimeStepBatch,
    compute_events,
    concatenate_time_steps,
)
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.specs.observations import MASK_KEY


def load_minari_dataset(source: Any) -> Dataset:
    spec, episodes = EnvironmentSpec(source.observation_space, source.action_space), []
    for episode in source.iterate_episodes():
        try:
            episodes.append(_convert_episode(episode, spec))
        except ValueError as error:
            raise ValueError(f"Episode {episode.id} of the dataset: {error}") from None
    if not episodes:
        raise ValueError("The Minari dataset must contain an episode. Received none.")
    steps, actions = zip(*episodes, strict=True)
    joined, spaces = concatenate_time_steps(steps), (source.observation_space, source.action_space)
    chunks, count = [(joined, np.concatenate(actions))], len(joined.events)
    return Dataset(*spaces, joined.masks is not None, chunks, count, count - len(episodes))


def _convert_episode(episode: Any, spec: EnvironmentSpec) -> tuple[TimeStepBatch, np.ndarray]:
    """An episode has one more observation than it has actions."""
    frames, _ = spec.observations.parse_batch(episode.observations)
    rewards = np.append(0.0, episode.rewards)
    if not (is_finite := np.abs(rewards) <= MAX_REWARD).all():
        step = is_finite.argmin()
        raise ValueError(
            f"The reward must be finite. Received: {rewards[step]} at step {step - 1}."
        )
    events = np.append(START, compute_events(episode.terminations, episode.truncations, False))
    if (masks := spec.observations.extract_mask(episode.observations)) is None:
        masks = (episode.infos or {}).get(MASK_KEY)
    if masks is not None:
        masks = spec.actions.parse_masks(masks)
        masks |= ~masks.any(axis=1, keepdims=True)
    steps = TimeStepBatch(np.zeros(len(events), np.int8), frames, masks, rewards, events)
    return steps, np.append(0, spec.actions.get_indices(episode.actions))
