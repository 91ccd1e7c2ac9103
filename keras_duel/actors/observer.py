"""Parses transitions from a user's own loop or from logs."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from keras_duel.datasets.flags import parse_flags
from keras_duel.datasets.transitions import Transitions, find_links
from keras_duel.envs.pool import MAX_REWARD, STEP, compute_events
from keras_duel.specs.environment import EnvironmentSpec


class ObservedBatch(NamedTuple):
    """Transitions, grouped by trajectory: the first `counts[0]` have `ids[0]`, and so on.

    Attributes:
        observations: The arrays as the model takes them.
    """

    transitions: Transitions
    observations: list[np.ndarray]
    actions: np.ndarray
    ids: list[Hashable]
    counts: list[int]


def parse_transitions(
    env_spec: EnvironmentSpec,
    observation: Any,
    action: Any,
    reward: Any,
    next_observation: Any,
    terminated: Any,
    truncated: Any,
    mask: Any,
    next_mask: Any,
    trajectory_id: Any,
) -> ObservedBatch:
    """Validates the arguments of `Agent.observe`, for one transition or a batch."""
    spec = env_spec.observations
    observations, is_single = spec.parse_batch(observation)
    next_observations, _ = spec.parse_batch(next_observation)
    row_count = len(observations[0])
    actions = env_spec.actions.get_indices([action] if is_single else action)
    rewards = np.asarray(reward, np.float64).ravel()
    flags = parse_flags("terminated", terminated), parse_flags("truncated", truncated)
    masks, next_masks = (
        _parse_masks(env_spec, *pair, is_single)
        for pair in ((observation, mask), (next_observation, next_mask))
    )
    columns = actions, rewards, next_observations[0], *flags, masks, next_masks
    if row_count == 0 or {len(x) for x in columns if x is not None} != {row_count}:
        raise ValueError(
            f"Pass one action, reward, next_obs, terminated, truncated and mask for each of the "
            f"{row_count} observations, and at least one. Received "
            f"{[len(x) for x in columns if x is not None]}."
        )
    if not (is_finite := np.abs(rewards) <= MAX_REWARD).all():
        raise ValueError(
            f"The reward must be finite, also as a float32. Received: {rewards[~is_finite][0]} in "
            f"row {is_finite.argmin()}."
        )
    if masks is not None and not (is_allowed := masks[np.arange(row_count), actions]).all():
        raise ValueError(
            "action_mask must allow the action that was taken. Received one that forbids it in "
            f"row {is_allowed.argmin()}."
        )
    ids, counts, order = _group_by_id(trajectory_id, row_count, is_single)
    observations, next_observations = (
        [x[order] for x in y] for y in (observations, next_observations)
    )
    batch = Transitions(
        _add_stack_axis(observations, spec.frame_stack),
        rewards[order],
        _add_stack_axis(next_observations, spec.frame_stack),
        compute_events(*flags, False)[order],
        None if masks is None else masks[order],
        None if next_masks is None else next_masks[order],
    )
    pairs = zip(batch.observations, batch.next_observations, strict=True)
    if spec.frame_stack > 1 and not all(np.array_equal(x[:, 1:], y[:, :-1]) for x, y in pairs):
        raise ValueError(
            f"With frame_stack={spec.frame_stack}, next_obs must be obs shifted by one frame. "
            "Stack them with gymnasium.wrappers.FrameStackObservation."
        )
    if env_spec.masked:
        batch = batch._replace(next_masks=_complete_next_masks(batch, counts, env_spec.mask_size))
    return ObservedBatch(batch, observations, actions[order], ids, counts)


def _add_stack_axis(arrays: list[np.ndarray], frame_stack: int) -> list[np.ndarray]:
    return arrays if frame_stack > 1 else [x[:, None] for x in arrays]


def _group_by_id(
    trajectory_id: Any, row_count: int, is_single: bool
) -> tuple[list[Hashable], list[int], np.ndarray | slice]:
    """Returns the distinct ids, the row count of each, and the order that groups the rows."""
    if isinstance(trajectory_id, str | int | np.generic | None) or is_single:
        return [trajectory_id], [row_count], slice(None)
    if len(trajectory_id) != row_count:
        raise ValueError(
            f"trajectory_id must be one id, or one for each of the {row_count} observations. "
            f"Received {len(trajectory_id)}."
        )
    code_by_id: dict[Hashable, int] = {}
    codes = [code_by_id.setdefault(x, len(code_by_id)) for x in trajectory_id]
    return list(code_by_id), np.bincount(codes).tolist(), np.argsort(codes, kind="stable")


def _parse_masks(
    env_spec: EnvironmentSpec, observation: Any, mask: Any, is_single: bool
) -> np.ndarray | None:
    if mask is None and (mask := env_spec.observations.extract_mask(observation)) is None:
        return None
    if not env_spec.masked:
        raise ValueError(
            "This agent was made without masks, so it cannot take action_mask or "
            "next_action_mask. Use Agent.from_spaces(..., masked=True)."
        )
    return env_spec.actions.parse_masks([mask] if is_single else mask)


def _complete_next_masks(batch: Transitions, counts: list[int], mask_size: int) -> np.ndarray:
    """A missing next mask is the next row's own, or allows everything where an episode ends."""
    next_masks = batch.next_masks
    if next_masks is None:
        next_masks = np.zeros((len(batch.events), mask_size), bool)
    is_last = np.zeros(len(batch.events), bool)
    if batch.masks is not None:
        is_last[np.cumsum(counts) - 1] = True
        rows = np.flatnonzero(find_links(batch) & ~is_last[:-1])
        next_masks[rows] = batch.masks[rows + 1]
    is_empty = ~next_masks.any(axis=1)
    # The end of a batch of logs may be the end of all that is known.
    is_required = (batch.events == STEP) & ~(is_last & (len(is_last) > len(counts)))
    if (is_missing := is_empty & is_required).any():
        raise ValueError(
            "A masked agent needs a next_action_mask that allows an action, unless the episode "
            f"ended or the next row of the batch continues it. Row {is_missing.argmax()} has none."
        )
    return next_masks | is_empty[:, None]
