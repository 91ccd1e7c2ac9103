"""Warns, once for each cause, when a run cannot learn."""

import math
import warnings

import numpy as np

from keras_duel.agent.runtime import Runtime

_SAMPLE_COUNT = 256
_MAX_FINAL_EPSILON = 0.3
# Relative to the typical reward, a smaller range of Q over states is a constant.
_MIN_Q_RANGE = 1e-5
# Healthy estimates may overshoot the bound somewhat, or start beyond it.
_Q_BOUND_FACTOR, _Q_BOUND_MARGIN = 2.0, 10.0


class LearningWarning(UserWarning):
    """The run cannot learn, for a reason in the environment or the settings."""


class Diagnostics:
    """Each `_diagnose` method returns the evidence and the fix, or None."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._state = runtime, runtime.parts.state
        self._config, self._replay = self._state.config, self._state.replay

    def check_epoch(self, mean_q: float) -> None:
        if not math.isnan(mean_q):
            self._warn_once("q_bound", self._diagnose_q_bound(mean_q))

    def check_run(self, start_step: int) -> None:
        """Checks the data and the policy, if a call from `start_step` has reached `total_steps`."""
        progress = self._state.progress
        final_step = progress.start_step + self._config.total_steps
        if not (start_step < final_step <= progress.steps and progress.updates):
            return
        self._warn_once("epsilon", self._diagnose_epsilon())
        self._warn_once("episodes", self._diagnose_unfinished_episodes())
        arrays, _ = self._replay.sample_observations(_SAMPLE_COUNT)
        # The first two causes also make Q constant, so only one is reported.
        message = self._diagnose_rewards() or self._diagnose_observations()
        self._warn_once("signal", message or self._diagnose_constant_q(arrays))

    def _warn_once(self, cause: str, message: str | None) -> None:
        if message and cause not in self._runtime.parts.warned_causes:
            self._runtime.parts.warned_causes.add(cause)
            warnings.warn(message, LearningWarning, stacklevel=1)

    def _diagnose_q_bound(self, mean_q: float) -> str | None:
        storage, gamma = self._replay.storage, self._config.gamma
        rewards = storage.rewards[: storage.filled_size]
        max_reward = max(rewards.max(), -rewards.min())
        bound = max_reward * (1 / (1 - gamma) if gamma < 1 else storage.times.max())
        margin = _Q_BOUND_MARGIN * self._state.q_network.get_value_scale()
        if max_reward == 0 or abs(mean_q) <= _Q_BOUND_FACTOR * bound + margin:
            return None
        fix = "Lower learning_rate, or raise target_update_interval."
        return (
            f"The mean Q-value is {mean_q:.4g} at step {self._state.progress.steps:,}, but rewards "
            f"of magnitude up to {max_reward:.4g} with gamma={gamma} allow only {bound:.4g}. "
            + (fix if gamma < 1 else "Set gamma below 1: values continue past a truncation.")
        )

    def _diagnose_epsilon(self) -> str | None:
        config = self._config
        epsilon = self._state.exploration.compute_exploration_rate(self._state.progress.steps)
        is_built_in = self._runtime.parts.components.exploration is None
        if not is_built_in or epsilon <= max(
            _MAX_FINAL_EPSILON, config.exploration_final_eps + 1e-9
        ):
            return None
        return (
            f"The run ended with epsilon={epsilon:.2f}, so its policy was hardly practised. Lower "
            f"exploration_steps={config.exploration_steps:,}, or raise "
            f"total_steps={config.total_steps:,}."
        )

    def _diagnose_unfinished_episodes(self) -> str | None:
        lengths = self._runtime.experience.lengths
        if self._state.progress.episodes or np.count_nonzero(lengths) < 2:
            return None
        return (
            f"No episode ended: each of the {len(lengths)} environments took only "
            f"{max(lengths):,} steps, so later states were never seen. Lower num_envs, or raise "
            "total_steps. If the task never ends, add a gymnasium.wrappers.TimeLimit."
        )

    def _diagnose_rewards(self) -> str | None:
        rewards = self._replay.storage.get_rewards()
        if np.ptp(rewards) > 0 or (rewards[0] and self._replay.storage.terminal.any()):
            return None
        if rewards[0] > 0:  # The policy has learned to survive, or never could fail.
            return None
        detail = f"was {rewards[0]:g}, and no episode terminated" if rewards[0] else "was 0"
        return (
            f"No reward distinguishes the actions: each of the last {len(rewards):,} rewards "
            f"{detail}. Check what step() returns. If the goal is hard to reach, raise "
            "total_steps, exploration_steps or exploration_hold."
        )

    def _diagnose_observations(self) -> str | None:
        storage = self._replay.storage
        # In a one-step episode, the best action can be learned without an observation.
        if storage.find_episode_length_range() == (1, 1) or storage.has_varying_observations():
            return None
        return (
            f"Each of the last {len(storage):,} observations was the same, so the policy cannot "
            "depend on the state. Check what reset() and step() return, and that the dtype of "
            "observation_space keeps their digits."
        )

    def _diagnose_constant_q(self, arrays: list[np.ndarray]) -> str | None:
        q_range = np.ptp(self._runtime.policy.compute_q_values(arrays), axis=0).max()
        has_varying_inputs = any((x != x[0]).any() for x in arrays)
        if (
            not has_varying_inputs
            or q_range > _MIN_Q_RANGE * self._state.q_network.get_value_scale()
        ):
            return None
        return (
            f"Q is the same in every state: it varies by {q_range:.3g} over {len(arrays[0])} "
            "replayed observations, so the network's units have died or saturated. Lower "
            "learning_rate; for your own model, also scale its inputs."
        )
