"""Runs a user's exploration strategy after the random warm-up, and validates its actions."""

import numpy as np

from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.actors.ez_greedy import EZGreedy
from keras_duel.config.settings import Config


class CustomExploration(EZGreedy):
    """`EZGreedy` during the warm-up, and `strategy` after it."""

    # A user's strategy may share state or its generator between environments.
    supports_async = False
    state_attributes = ("strategy",)

    def __init__(self, config: Config, strategy: ExplorationStrategy) -> None:
        super().__init__(config)
        self.strategy = strategy

    def build(self) -> None:
        self.strategy.initialize(self.num_envs, self.num_actions, self.rng.spawn(1)[0])

    def reset(self, env_indices: np.ndarray) -> None:
        super().reset(env_indices)
        self.strategy.reset(env_indices)

    def compute_exploration_rate(self, step: int) -> float:
        is_warmup = step < self._config.learning_starts
        return 1.0 if is_warmup else self.strategy.compute_exploration_rate(step)

    def select_actions(
        self, q_values: np.ndarray, action_masks: np.ndarray, env_indices: np.ndarray, step: int
    ) -> np.ndarray:
        if step < self._config.learning_starts:
            return super().select_actions(q_values, action_masks, env_indices, step)
        arguments = q_values, action_masks.copy(), env_indices.copy(), step
        actions = np.asarray(self.strategy.select_actions(*arguments))
        # An out-of-range action makes the Atari emulator hang.
        if (
            actions.shape != env_indices.shape
            or actions.dtype.kind not in "iu"
            or not 0 <= actions.min() <= actions.max() < self.num_actions
            or not action_masks[np.arange(len(actions)), actions].all()
        ):
            raise ValueError(
                f"{type(self.strategy).__name__}.select_actions must return {len(env_indices)} "
                f"integers from 0 to {self.num_actions - 1} that action_masks allows. Received at "
                f"step {step}: {actions!r:.200}."
            )
        return actions
