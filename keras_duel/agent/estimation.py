"""Estimates an agent's policy value from its replay buffer."""

import copy
import functools

import numpy as np

from keras_duel.actors.policy import Policy
from keras_duel.agent.factories import Components, create_model, create_training_state
from keras_duel.agent.runtime import Runtime
from keras_duel.analysis.policy_value import PolicyValueEstimate, estimate_policy_value
from keras_duel.learners.conservatism import compute_penalty_factor
from keras_duel.learners.learner import Learner
from keras_duel.learners.state import TrainingState
from keras_duel.networks.divergence import check_finite_weights
from keras_duel.replay.factory import create_buffer_over_sampler
from keras_duel.replay.samplers import UniformSampler

_MAX_RETRAINING_UPDATES = 16_384


def estimate_agent_value(runtime: Runtime) -> PolicyValueEstimate:
    state = runtime.parts.state
    if not len(state.replay):
        raise ValueError(
            "estimate_policy_value() needs logs, and the replay buffer is empty. Use "
            "from_dataset() or observe(), or load a whole checkpoint with replay=True."
        )
    check_finite_weights(state.model)
    retrain = functools.partial(_retrain_policy, state) if state.progress.updates else None
    return estimate_policy_value(
        state.replay.storage,
        state.env_spec.observations,
        state.config.gamma,
        runtime.policy,
        retrain,
    )


def _retrain_policy(state: TrainingState, rows: np.ndarray) -> Policy:
    """Trains the built-in model on `rows`, for as many passes as the agent had over all rows."""
    config, storage = state.config, copy.copy(state.replay.storage)
    update_count = state.progress.updates * len(rows) // len(state.replay)
    update_count = min(update_count // 64 * 64 + 64, _MAX_RETRAINING_UPDATES)
    config = config.replace(
        total_steps=update_count * config.train_interval // config.gradient_steps + 1,
        learning_starts=0,
        conservative=bool(compute_penalty_factor(state)),
    )
    model = create_model(config, state.env_spec, is_atari=False)
    probe = create_training_state(config, state.env_spec, Components(model), with_replay=False)
    # The copy shares the observations, and has its own arrays where learning writes.
    storage.valid_mask, storage.action_gaps = (
        np.zeros(storage.size, bool),
        storage.action_gaps.copy(),
    )
    storage.valid_mask[rows] = True
    probe.replay = create_buffer_over_sampler(UniformSampler(storage), config, config.seed)
    Learner(probe).update(update_count)
    return Policy(probe.q_network, state.env_spec)
