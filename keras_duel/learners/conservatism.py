"""Selects the weight of the conservative penalty from the data.

Logs of a nearly deterministic rule say little about other actions, and a policy that leaves them
fails. Logs of varied actions support a policy far from theirs. To tell which these are, the first
updates use a high weight, at which the softmax of Q imitates the logged policy.
"""

import numpy as np

from keras_duel.actors.policy import Policy
from keras_duel.learners.state import TrainingState
from keras_duel.losses.conservative import TEMPERATURE

# Learning stops being conservative at this many own steps for each logged one.
_SUFFICIENT_OWN_RATIO = 0.25
_MIN_REWARD_SPREAD = 0.25
_IMITATION_UPDATES, _SAMPLE_COUNT, _BATCH_SIZE = 512, 4_096, 256
_MIN_WEIGHT, _PREDICTABILITY_WEIGHT = 0.02, 1.5


def compute_reliance_on_logs(own_steps: int, logged_steps: int) -> float:
    """Returns 1 for logs alone. It falls to 0 as the agent's own trials come to correct it."""
    return max(1 - own_steps / (_SUFFICIENT_OWN_RATIO * logged_steps), 0.0) if logged_steps else 0.0


def compute_penalty_factor(state: TrainingState) -> float:
    """Returns a factor from 0 to 1, which is 0 if learning is not conservative."""
    if state.config.conservative is not None:
        return float(state.config.conservative)
    return compute_reliance_on_logs(state.progress.own_steps, state.progress.logged_steps)


def select_penalty_weight(state: TrainingState) -> float:
    progress, factor = state.progress, compute_penalty_factor(state)
    if not factor or progress.conservative_updates < _IMITATION_UPDATES:
        return factor
    if progress.penalty_weight is None:
        predictability = _measure_predictability(state)
        weight = _MIN_WEIGHT + _PREDICTABILITY_WEIGHT * predictability**5
        progress.penalty_weight = weight * max(_measure_reward_spread(state), _MIN_REWARD_SPREAD)
    return factor * progress.penalty_weight


def _measure_reward_spread(state: TrainingState) -> float:
    """Returns the rewards' standard deviation in normalised units, or 1 if they are constant."""
    rewards = state.replay.storage.get_rewards()
    return float(rewards.std() / state.q_network.get_value_scale()) if np.ptp(rewards) else 1.0


def _measure_predictability(state: TrainingState) -> float:
    """Returns the mean probability of the logged action, from 0 for chance to 1 for certainty."""
    storage, policy = state.replay.storage, Policy(state.q_network, state.env_spec)
    indices = state.replay.sample_indices(_SAMPLE_COUNT, 0)
    batches = np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE))
    q_values = [policy.compute_q_values(storage.get_observations(x)) for x in batches]
    logits = np.concatenate(q_values) / (TEMPERATURE * state.q_network.get_value_scale())
    if (masks := storage.get_masks(indices)) is not None:
        logits[~masks] = -np.inf
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    actions = storage.actions[storage.get_next_indices(indices)]
    probability = np.mean(odds[np.arange(len(odds)), actions] / odds.sum(axis=1))
    chance = np.mean(1 / np.isfinite(logits).sum(axis=1))
    return float(np.clip((probability - chance) / max(1 - chance, 1e-9), 0, 1))
