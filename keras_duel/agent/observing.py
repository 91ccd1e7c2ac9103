"""Adds transitions that `fit` did not collect to an agent's replay buffer."""

import warnings

import numpy as np

from keras_duel.actors.collector import create_replay_rows
from keras_duel.actors.observer import ObservedBatch
from keras_duel.agent.memory_estimate import check_memory
from keras_duel.agent.parts import AgentParts
from keras_duel.agent.runtime import Runtime
from keras_duel.learners.conservatism import compute_reliance_on_logs
from keras_duel.replay.storage import UNKNOWN_GAP
from keras_duel.specs.action_selection import compute_action_gaps

_GROWTH_FACTOR = 1.5


def add_observed_batch(runtime: Runtime, batch: ObservedBatch) -> None:
    parts, state, step_count = runtime.parts, runtime.parts.state, len(batch.actions)
    progress = state.progress
    parts.allocate_replay()
    if parts.binding.journal.skip_observed_steps(progress.steps, step_count):
        return
    own_count = runtime.decision_log.count_own_rows(
        batch.observations, batch.actions, progress.updates
    )
    gaps = np.full(step_count, UNKNOWN_GAP)
    if progress.updates and state.config.n_step_correction:
        q_values = runtime.policy.compute_q_values(batch.observations)
        gaps = compute_action_gaps(q_values, batch.transitions.masks, batch.actions)
    steps, indices = runtime.linker.link(batch.transitions, batch.ids, batch.counts)
    runtime.discard_iteration()
    logged_count = progress.logged_steps + step_count - own_count
    if compute_reliance_on_logs(progress.own_steps + own_count, logged_count):
        try:
            _reserve_rows(parts, len(indices))
        except MemoryError:
            del runtime.linker  # It has recorded rows that will not be stored.
            raise
    state.replay.add(create_replay_rows(steps, batch.actions[indices], gaps[indices], state.config))
    progress.own_steps, progress.logged_steps = progress.own_steps + own_count, logged_count
    progress.steps += step_count
    progress.trained_steps += step_count


def _reserve_rows(parts: AgentParts, row_count: int) -> None:
    """Logs cannot be gathered again, so a buffer of the default size grows to keep them all."""
    state = parts.state
    storage, config = state.replay.storage, state.config
    required = min(storage.added_row_count, storage.capacity) + row_count
    if required <= storage.capacity:
        return
    if "buffer_size" in parts.record.default_settings:
        config = config.replace(buffer_size=max(required, int(_GROWTH_FACTOR * storage.capacity)))
        check_memory(config, state.env_spec, state.model)
        state.replay.grow(config.buffer_size)
        state.config, parts.record = config, parts.record.replace(config=config)
    elif "overflow" not in parts.warned_causes:
        parts.warned_causes.add("overflow")
        warnings.warn(
            f"The logs need at least {required:,} rows, and buffer_size={config.buffer_size:,} "
            "keeps only the newest. Raise buffer_size, or leave it unset so that it grows.",
            stacklevel=4,
        )
