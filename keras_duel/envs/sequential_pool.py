"""A pool of single environments, stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from keras_duel.envs.info import extract_numbers
from keras_duel.envs.pool import START, STEP, TERMINATED, TRUNCATED, EnvPool, TimeStepBatch
from keras_duel.envs.validation import validate_result
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.specs.observations import MASK_KEY


def get_mask_method(env: gym.Env) -> Any:
    """Returns the `action_masks` method of the environment or one of its wrappers, or None."""
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


class SequentialEnvPool(EnvPool):
    supports_partial_reset = True

    def __init__(self, envs: Sequence[gym.Env], env_spec: EnvironmentSpec) -> None:
        super().__init__(env_spec, len(envs))
        self._envs = envs
        self._mask_methods = [get_mask_method(env) for env in envs]

    def execute_reset(self, seeds: np.ndarray, env_indices: np.ndarray) -> TimeStepBatch:
        return self._stack_rows(
            list(map(self._reset_env, env_indices.tolist(), seeds.tolist(), strict=True))
        )

    def _reset_env(self, env_index: int, seed: int | None = None) -> tuple[Any, ...]:
        observation, info = validate_result(self._envs[env_index].reset(seed=seed), "reset", 2)
        return self._create_row(env_index, observation, info, 0.0, START)

    def execute_step(self, actions: np.ndarray, env_indices: np.ndarray | None) -> TimeStepBatch:
        rows, members = [], self.env_spec.actions.get_actions(actions)
        for i in range(self.active_count) if env_indices is None else env_indices.tolist():
            result = self._envs[i].step(members[i])
            observation, reward, terminated, truncated, info = validate_result(result, "step", 5)
            event = TERMINATED if terminated else TRUNCATED if truncated else STEP
            if not isinstance(reward, float):
                (reward,) = self._parse_rewards(i, reward, 1)
            rows.append(self._create_row(i, observation, info, reward, event))
            if event != STEP and env_indices is None:
                rows.append(self._reset_env(i))
        return self._stack_rows(rows)

    def _create_row(
        self, env_index: int, observation: Any, info: dict[str, Any], reward: float, event: int
    ) -> tuple[Any, ...]:
        spec, mask = self.env_spec.observations, None
        try:
            # An environment may write its next observation into the same array.
            frames = [leaf.parse_frame(observation).copy() for leaf in spec.leaves]
        except ValueError as error:
            raise self._create_error(env_index, error) from None
        if self.env_spec.masked:
            mask = observation[MASK_KEY] if spec.has_mask else info.get(MASK_KEY)
            if mask is None and event != TERMINATED and self._mask_methods[env_index]:
                mask = self._mask_methods[env_index]()
            mask = self._parse_mask(env_index, mask, event >= TERMINATED)
        elif MASK_KEY in info:
            raise self._create_unexpected_mask_error(env_index)
        return env_index, reward, event, mask, info and extract_numbers(info), *frames

    def _stack_rows(self, rows: list[tuple[Any, ...]]) -> TimeStepBatch:
        env_indices, rewards, events, masks, infos, *frames = zip(*rows, strict=True)
        return TimeStepBatch(
            np.array(env_indices),
            [np.array(leaf) for leaf in frames],
            np.array(masks) if self.env_spec.masked else None,
            np.array(rewards),
            np.array(events),
            infos if any(infos) else (),
        )
