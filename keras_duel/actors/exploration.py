"""The interface of exploration strategies."""

import abc
import math

import numpy as np

from keras_duel.utils.serializable import Serializable
from keras_duel.utils.stateful import Stateful


class ExplorationStrategy(Stateful, Serializable, abc.ABC):
    """Selects the actions of training from Q-values, in NumPy. Evaluation does not use it.

    The strategy is saved with the run as a custom Keras object, together with `rng` and every
    attribute that `build` creates. It takes over after the `learning_starts` random steps.

    Attributes:
        num_envs: The number of training environments.
        num_actions: The number of actions.
        rng: A generator seeded from the agent's seed. `rng.spawn(num_envs)` in `build` gives one
            for each environment.

    Example:
        class Greedy(ExplorationStrategy):
            def select_actions(self, q_values, action_masks, env_indices, step):
                return np.where(action_masks, q_values, -np.inf).argmax(axis=1)

        agent = Agent("CartPole-v1", exploration=Greedy())
    """

    def initialize(self, num_envs: int, num_actions: int, rng: np.random.Generator) -> None:
        """Sets the attributes and calls `build`. The agent calls this.

        Args:
            num_envs: The number of training environments.
            num_actions: The number of actions.
            rng: The source of all randomness of the strategy.
        """
        self.num_envs, self.num_actions, self.rng = num_envs, num_actions, rng
        existing = set(vars(self))
        self.build()
        self.state_attributes = (
            "rng",
            *self.state_attributes,
            *sorted(vars(self).keys() - existing),
        )

    def build(self) -> None:
        """Creates the strategy's state, such as an array with a row for each environment."""

    def reset(self, env_indices: np.ndarray) -> None:
        """Is called when episodes start.

        Args:
            env_indices: The environments that have started a new episode.
        """

    @abc.abstractmethod
    def select_actions(
        self, q_values: np.ndarray, action_masks: np.ndarray, env_indices: np.ndarray, step: int
    ) -> np.ndarray:
        """Returns an allowed action index from 0 to `num_actions - 1` for each row.

        Args:
            q_values: `(rows, num_actions)` unmasked Q-values.
            action_masks: `(rows, num_actions)` booleans; all True if the environment has no masks.
            env_indices: `(rows,)`, the environment of each row.
            step: The environment steps taken so far, summed over all environments.
        """

    def compute_exploration_rate(self, step: int) -> float:
        """Returns the value to log as `epsilon`; NaN if the strategy has none.

        Args:
            step: The environment steps taken so far.
        """
        return math.nan
