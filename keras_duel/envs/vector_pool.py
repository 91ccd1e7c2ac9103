"""A pool over a Gymnasium vector environment, in any autoreset mode."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from keras_duel.envs.info import split_vector_info
from keras_duel.envs.pool import (
    START,
    TERMINATED,
    EnvPool,
    TimeStepBatch,
    compute_events,
    merge_time_steps,
)
from keras_duel.envs.validation import validate_result
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.specs.observations import MASK_KEY


def get_vector_mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """Returns a function that calls `action_masks()` on each environment, or None."""
    base = env.unwrapped
    for owner in env, base:
        if hasattr(owner, "action_masks"):
            return owner.action_masks
    # Reading a missing attribute in a subprocess would terminate it.
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
        base.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: base.call("action_masks")
    return None


class VectorEnvPool(EnvPool):
    def __init__(
        self,
        env: VectorEnv,
        env_spec: EnvironmentSpec,
        track_lives: bool = False,
        runs_user_code: bool = True,
    ) -> None:
        super().__init__(env_spec, env.num_envs)
        self._env = env
        self._track_lives, self.runs_user_code = track_lives, runs_user_code
        self._mask_method = get_vector_mask_method(env) if env_spec.masked else None
        # `metadata` can be shared between instances, so the attribute comes first.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        self._all_env_indices = np.arange(self.size)
        self._is_reset_pending = np.zeros(self.size, bool)

    def execute_reset(self, seeds: np.ndarray, env_indices: np.ndarray) -> TimeStepBatch:
        # Only the emulators are divided among workers, and so get seeds that are not consecutive.
        seed: Any = int(seeds[0]) if self.runs_user_code else seeds
        observations, info = validate_result(self._env.reset(seed=seed), "reset", 2)
        self._is_reset_pending[:] = False
        self._lives = np.array(info["lives"]) if self._track_lives else None
        return self._create_start_batch(self._all_env_indices, observations, info)

    def execute_step(self, actions: np.ndarray, env_indices: np.ndarray | None) -> TimeStepBatch:
        result = self._env.step(self.env_spec.actions.get_action_array(actions))
        observations, rewards, terminated, truncated, info = validate_result(result, "step", 5)
        rewards = self._parse_rewards(0, rewards, self.size)
        life_lost = self._lives is not None and info["lives"] < self._lives
        events = compute_events(terminated, truncated, life_lost)
        if self._lives is not None:
            self._lives = np.array(info["lives"])
        if self._mode == AutoresetMode.NEXT_STEP:
            events[self._is_reset_pending], rewards[self._is_reset_pending] = START, 0
            self._is_reset_pending = events >= TERMINATED
        has_ended = events >= TERMINATED
        if self._mode == AutoresetMode.NEXT_STEP or not has_ended.any():
            return self._create_batch(self._all_env_indices, observations, info, rewards, events)

        ended = np.flatnonzero(has_ended)
        if self._mode == AutoresetMode.DISABLED:
            steps = self._create_batch(self._all_env_indices, observations, info, rewards, events)
            observations, info = self._env.reset(options={"reset_mask": has_ended})
            return merge_time_steps([steps, self._create_start_batch(ended, observations, info)])
        continuing = np.flatnonzero(~has_ended)
        steps = self._create_batch(
            continuing, observations, info, rewards[continuing], events[continuing]
        )
        final_steps = self._create_final_batch(ended, info, rewards[ended], events[ended])
        return merge_time_steps(
            [steps, final_steps, self._create_start_batch(ended, observations, info)]
        )

    def _create_start_batch(
        self, env_indices: np.ndarray, observations: Any, info: dict[str, Any]
    ) -> TimeStepBatch:
        rewards, events = np.zeros(len(env_indices)), np.full(len(env_indices), START)
        return self._create_batch(env_indices, observations, info, rewards, events)

    def _create_batch(
        self,
        env_indices: np.ndarray,
        observations: Any,
        info: dict[str, Any],
        rewards: np.ndarray,
        events: np.ndarray,
    ) -> TimeStepBatch:
        spec = self.env_spec.observations
        frames = [leaf.convert(leaf.extract(observations))[env_indices] for leaf in spec.leaves]
        if MASK_KEY in info and not self.env_spec.masked:
            raise self._create_unexpected_mask_error(env_indices[0])
        masks = self._read_masks(observations, info) if self.env_spec.masked else None
        return self._assemble_batch(env_indices, frames, masks, info, rewards, events)

    def _create_final_batch(
        self, env_indices: np.ndarray, info: dict[str, Any], rewards: np.ndarray, events: np.ndarray
    ) -> TimeStepBatch:
        """Reads the last observations of environments that have already been reset."""
        spec = self.env_spec.observations
        final_observations = {i: info["final_obs"][i] for i in env_indices}
        try:
            frames = [
                np.array(list(map(leaf.parse_frame, final_observations.values())))
                for leaf in spec.leaves
            ]
        except ValueError as error:
            raise self._create_error(env_indices[0], error) from None
        final_info = info.get("final_info", {})
        masks: Any = self._get_info_masks(final_info)
        if spec.has_mask:
            masks = {i: final[MASK_KEY] for i, final in final_observations.items()}
        return self._assemble_batch(env_indices, frames, masks, final_info, rewards, events)

    def _assemble_batch(
        self,
        env_indices: np.ndarray,
        frames: list[np.ndarray],
        masks: Any,
        info: dict[str, Any],
        rewards: np.ndarray,
        events: np.ndarray,
    ) -> TimeStepBatch:
        """`masks` and `info` cover every environment, and the other arguments `env_indices`."""
        infos = split_vector_info(info, env_indices) if info and self.runs_user_code else []
        parsed = self._parse_masks(env_indices, masks, events) if self.env_spec.masked else None
        return TimeStepBatch(env_indices, frames, parsed, rewards, events, infos)

    def _read_masks(self, observations: Any, info: dict[str, Any]) -> Any:
        if self.env_spec.observations.has_mask:
            masks = observations[MASK_KEY]
            return list(zip(*masks, strict=True)) if isinstance(masks, tuple) else masks
        if MASK_KEY not in info and self._mask_method:
            return self._mask_method()
        return self._get_info_masks(info)

    def _get_info_masks(self, info: dict[str, Any]) -> list[Any]:
        has_mask = info.get(f"_{MASK_KEY}", [MASK_KEY in info] * self.size)
        return [info[MASK_KEY][i] if has_mask[i] else None for i in range(self.size)]

    def _parse_masks(self, env_indices: np.ndarray, masks: Any, events: np.ndarray) -> np.ndarray:
        pairs = zip(env_indices, events >= TERMINATED, strict=True)
        rows = [self._parse_mask(i, masks[i], ended) for i, ended in pairs]
        return np.array(rows, bool).reshape(-1, self.env_spec.actions.num_actions)
