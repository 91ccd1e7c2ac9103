"""A pool of Atari emulators for evaluation, which does not step finished games."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from keras_duel.envs.pool import START, EnvPool, TimeStepBatch, compute_events
from keras_duel.specs.environment import EnvironmentSpec


class AtariEvaluationPool(EnvPool):
    """Each emulator is an ale-py vector of size one with its own thread, and no autoreset."""

    supports_partial_reset = True

    def __init__(
        self, emulators: Sequence[Any], env_spec: EnvironmentSpec, track_lives: bool
    ) -> None:
        super().__init__(env_spec, len(emulators))
        self._emulators = emulators
        self._track_lives = track_lives
        self._lives = np.zeros(self.size, np.int64)

    def execute_reset(self, seeds: np.ndarray, env_indices: np.ndarray) -> TimeStepBatch:
        def reset_emulator(seed: int, env_index: int) -> Any:
            return self._emulators[env_index].reset(seed=seed)

        # Seeding loads the ROM again, which takes as long as 500 steps.
        with ThreadPoolExecutor() as executor:
            stacks, infos = zip(
                *executor.map(reset_emulator, seeds.tolist(), env_indices), strict=True
            )
        self._lives[env_indices] = [info["lives"][0] for info in infos]
        rewards, events = np.zeros(len(env_indices)), np.full(len(env_indices), START)
        return TimeStepBatch(env_indices, [np.concatenate(stacks)[:, 0]], None, rewards, events)

    def execute_step(self, actions: np.ndarray, env_indices: np.ndarray | None) -> TimeStepBatch:
        assert env_indices is not None
        for i in env_indices.tolist():
            self._emulators[i].send(actions[i : i + 1])
        *outcomes, infos = zip(
            *(self._emulators[i].recv() for i in env_indices.tolist()), strict=True
        )
        stacks, rewards, terminated, truncated = map(np.concatenate, outcomes)
        lives = np.concatenate([info["lives"] for info in infos])
        life_lost = (lives < self._lives[env_indices]) & self._track_lives
        self._lives[env_indices] = lives
        events = compute_events(terminated, truncated, life_lost)
        return TimeStepBatch(env_indices, [stacks[:, 0]], None, rewards.astype(np.float64), events)
