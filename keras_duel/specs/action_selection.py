"""Greedy and random choices among the allowed actions."""

import numpy as np


def select_greedy_actions(q_values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    return (q_values if masks is None else np.where(masks, q_values, -np.inf)).argmax(axis=1)


def compute_action_gaps(
    q_values: np.ndarray, masks: np.ndarray | None, actions: np.ndarray
) -> np.ndarray:
    """Returns how much lower Q is for each action than for the best allowed one."""
    rows = np.arange(len(actions))
    return q_values[rows, select_greedy_actions(q_values, masks)] - q_values[rows, actions]


def select_random_actions(uniform: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Maps samples uniform in [0, 1) to actions uniform among those that `masks` allows."""
    cumulative = masks.cumsum(axis=1)
    return (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(axis=1)


def apply_epsilon(
    actions: np.ndarray,
    masks: np.ndarray | None,
    num_actions: int,
    epsilon: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Replaces each action by a random allowed one, independently, with probability `epsilon`."""
    if epsilon == 0:
        return actions
    explore_samples, action_samples = rng.random((2, len(actions)))
    masks = np.ones((1, num_actions), bool) if masks is None else masks
    return np.where(
        explore_samples < epsilon, select_random_actions(action_samples, masks), actions
    )
