"""The interface over several environments, independent of their autoreset mode."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_duel.envs.info import InfoNumbers
from keras_duel.specs.environment import EnvironmentSpec

# The event that produced an observation. Only logged data has HISTORY: an earlier frame of a stack.
START, HISTORY, STEP, LIFE_LOST, TERMINATED, TRUNCATED = range(6)
#: Q-values are float32.
MAX_REWARD = float(np.finfo(np.float32).max)


class TimeStepBatch(NamedTuple):
    """The observations from one step. An episode's last row precedes the next one's first.

    Attributes:
        env_indices: The environment of each row.
        frames: One array for each leaf of the observation, unstacked.
        masks: `(rows, actions)` booleans, or None.
        rewards: Raw rewards; 0 at a start.
        events: START, STEP and so on.
        infos: The numbers in each row's `info`; empty if no row has any.
    """

    env_indices: np.ndarray
    frames: list[np.ndarray]
    masks: np.ndarray | None
    rewards: np.ndarray
    events: np.ndarray
    infos: Sequence[InfoNumbers] = ()


def compute_events(terminated: Any, truncated: Any, life_lost: Any) -> np.ndarray:
    continuing_events = np.where(life_lost, LIFE_LOST, STEP)
    return np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, continuing_events))


def concatenate_time_steps(batches: Sequence[TimeStepBatch]) -> TimeStepBatch:
    env_indices, frames, masks, rewards, events, infos = zip(*batches, strict=True)
    return TimeStepBatch(
        np.concatenate(env_indices),
        [np.concatenate(leaf) for leaf in zip(*frames, strict=True)],
        None if masks[0] is None else np.concatenate(masks),
        np.concatenate(rewards),
        np.concatenate(events),
        [x for batch in batches for x in batch.infos or [{}] * len(batch.events)]
        if any(infos)
        else (),
    )


def merge_time_steps(batches: Sequence[TimeStepBatch]) -> TimeStepBatch:
    """Joins the parts of one step in the order of the environments, however it was divided."""
    if len(batches) == 1:
        return batches[0]
    env_indices, frames, masks, rewards, events, infos = concatenate_time_steps(batches)
    order = env_indices.argsort(kind="stable")
    return TimeStepBatch(
        env_indices[order],
        [leaf[order] for leaf in frames],
        None if masks is None else masks[order],
        rewards[order],
        events[order],
        infos and [infos[row] for row in order.tolist()],
    )


class EnvPool(abc.ABC):
    """Validates the environments' outputs, and keeps the stacked observations to act on.

    Attributes:
        observations: One `(size, ...)` array for each leaf.
        masks: The actions now allowed in each environment; all True without masks.
        steps: The step count for error messages; the caller may set it.
        env_labels: The number of each environment in error messages.
        runs_user_code: False for the Atari emulator, which never fails a step and reports no
            `info`.
        needs_reset: The open episodes cannot be continued, so the caller must reset first.
        active_count: Only this many environments, the first ones, take part in a `send` without
            `env_indices`. The caller may lower it for a pool with `supports_partial_reset`.
        supports_partial_reset: Whether `reset` can be limited to some environments.
    """

    supports_partial_reset = False
    runs_user_code = True

    def __init__(self, env_spec: EnvironmentSpec, size: int) -> None:
        self.env_spec = env_spec
        self.size = self.active_count = size
        self.steps = 0
        self.env_labels: Sequence[int] = range(size)
        self.needs_reset = True
        spec = env_spec.observations
        self.observations = [
            np.zeros((size, *shape), leaf.dtype)
            for leaf, shape in zip(spec.leaves, spec.shapes, strict=True)
        ]
        self.masks = np.ones((size, env_spec.actions.num_actions), bool)

    @abc.abstractmethod
    def execute_reset(self, seeds: np.ndarray, env_indices: np.ndarray) -> TimeStepBatch:
        """Resets each of `env_indices` with its seed. It leaves `observations` as they are."""

    @abc.abstractmethod
    def execute_step(self, actions: np.ndarray, env_indices: np.ndarray | None) -> TimeStepBatch:
        """Executes the arguments of `send`. It leaves `observations` as they are."""

    def reset(self, seed: int, env_indices: np.ndarray | None = None) -> TimeStepBatch:
        """Starts a new episode in `env_indices`, or in all, with consecutive seeds from `seed`."""
        env_indices = np.arange(self.size) if env_indices is None else env_indices
        seeds = seed + np.arange(len(env_indices))
        return self._update_observations(self.execute_reset(seeds, env_indices))

    def send(self, actions: np.ndarray, env_indices: np.ndarray | None = None) -> None:
        """Submits one action index for each environment. Ended episodes are reset automatically.

        With `env_indices`, the caller needs only the open episodes of those environments, and the
        pool may skip all other steps and resets.
        """
        self._pending = actions, env_indices

    def recv(self) -> TimeStepBatch:
        """Returns the time steps that result from the last `send`."""
        return self._update_observations(self.execute_step(*self._pending))

    def pop_restart_count(self) -> int:
        """Returns the number of workers that have been replaced since the last call."""
        return 0

    def _create_error(self, env_index: Any, message: object) -> ValueError:
        label = self.env_labels[env_index]
        return ValueError(f"Environment {label}, step {self.steps + 1}: {message}")

    def _parse_rewards(self, env_index: int, rewards: Any, count: int) -> np.ndarray:
        array = np.asarray(rewards)
        if array.size != count or array.dtype.kind not in "biuf":
            raise self._create_error(
                env_index,
                f"step() must return one number as each environment's reward. Received: "
                f"{rewards!r:.200}.",
            )
        return array.astype(np.float64).reshape(count)

    def _parse_mask(self, env_index: int, mask: Any, is_episode_end: bool) -> np.ndarray:
        all_allowed = np.ones(self.env_spec.actions.num_actions, bool)
        try:
            allowed = ~all_allowed if mask is None else self.env_spec.actions.parse_mask(mask)
        except ValueError as error:
            raise self._create_error(env_index, error) from None
        if allowed.any():
            return allowed
        if is_episode_end:
            return all_allowed
        raise self._create_error(
            env_index,
            "a masked agent needs a mask that allows an action until the episode ends. Received: "
            f"{mask}. End the episode there, or allow a no-op.",
        )

    def _create_unexpected_mask_error(self, env_index: Any) -> ValueError:
        return self._create_error(
            env_index,
            'info has an "action_mask", but the agent was made without one. Give the mask from '
            "reset() on, and train a new agent.",
        )

    def _update_observations(self, time_steps: TimeStepBatch) -> TimeStepBatch:
        env_indices, frames, masks, _, events, _ = time_steps
        self._validate(time_steps)
        event_list = events.tolist()
        is_stacked = self.env_spec.observations.frame_stack > 1
        # Usually each environment has one row, in order, so slices suffice.
        is_one_row_per_env = (
            len(event_list) == self.size
            and min(event_list) >= STEP
            and max(event_list) < TERMINATED
        )
        rows = slice(None) if is_one_row_per_env else np.flatnonzero(events < TERMINATED)
        running_envs = slice(None) if is_one_row_per_env else env_indices[rows]
        for current, frame, constant in zip(
            self.observations, frames, self.env_spec.padding_frames, strict=True
        ):
            if not is_stacked:
                current[running_envs] = frame[rows]
                continue
            for frame_index in range(current.shape[1] - 1):
                current[running_envs, frame_index] = current[running_envs, frame_index + 1]
            if not is_one_row_per_env:
                is_start = events == START
                padding = constant if self.env_spec.zero_padding else frame[is_start, None]
                current[env_indices[is_start]] = padding
            current[running_envs, -1] = frame[rows]
        if masks is not None:
            self.masks[running_envs] = masks[rows]
        return time_steps

    def _validate(self, time_steps: TimeStepBatch) -> None:
        for leaf, frames in zip(self.env_spec.observations.leaves, time_steps.frames, strict=True):
            if frames.shape[1:] != leaf.shape:
                raise self._create_error(
                    time_steps.env_indices[0],
                    f"{leaf.label} must have shape {leaf.shape}, as its space declares. Received "
                    f"shape {frames.shape[1:]}.",
                )
            if invalid_row := leaf.find_invalid_row(frames):
                raise self._create_error(time_steps.env_indices[invalid_row[0]], invalid_row[1])
        # The norm is a fast test that passes unless some reward is huge or NaN.
        if not math.hypot(*(rewards := time_steps.rewards.tolist())) <= MAX_REWARD:
            for env_index, reward in zip(time_steps.env_indices, rewards, strict=True):
                if not abs(reward) <= MAX_REWARD:
                    message = f"the reward must be finite, also as a float32. Received: {reward}."
                    raise self._create_error(env_index, message)
