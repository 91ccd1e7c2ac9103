"""Samples batches, runs the train step on them, and updates priorities and the target network."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_duel.compilation.graphs import convert_without_copy, flatten_present
from keras_duel.learners import schedules
from keras_duel.learners.compiled_step import CompiledStep
from keras_duel.learners.conservatism import select_penalty_weight
from keras_duel.learners.input_statistics import InputStatistics
from keras_duel.learners.metrics import UPDATE_METRICS, MetricAccumulator
from keras_duel.learners.state import TrainingState
from keras_duel.learners.support_statistics import update_support
from keras_duel.learners.value_statistics import ValueStatistics
from keras_duel.networks.divergence import DivergedError
from keras_duel.replay.storage import RewardTransform


@dataclass
class UpdateGroup:
    """Updates whose batches are sampled together, and that see one target network.

    Attributes:
        conservatism: The weight of the conservative penalty.
        added_row_count: The replay buffer's row count when `indices` were sampled.
        undo: Reverts the last `run_group` call.
    """

    size: int
    conservatism: float = 0.0
    completed: int = 0
    indices: np.ndarray | None = None
    added_row_count: int = 0
    tensors: list[tf.Tensor] = field(default_factory=list)
    feedback: np.ndarray | float = 0.0
    undo: _Undo | None = None


class _Undo(NamedTuple):
    completed: int
    feedback: np.ndarray | float
    metrics: MetricAccumulator
    variable_values: list[tf.Tensor]


class Learner:
    """Trains the online network of a `TrainingState` from its replay buffer."""

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        self._config = config = state.config
        self.step = CompiledStep(state)
        self.metrics = MetricAccumulator()
        self.max_group_size = schedules.compute_max_group_size(config, state.env_spec)
        self.iteration_steps = schedules.compute_iteration_steps(config, self.max_group_size)
        self._input_statistics = InputStatistics(state)
        value_scale = state.q_network.value_scale
        self._value_statistics = value_scale and ValueStatistics(state, value_scale)
        self._reward_transform = RewardTransform()

    def update(self, count: int) -> None:
        """Runs `count` updates on the calling thread."""
        while count > 0:
            count -= self.run_next_group(count)

    def run_next_group(self, max_count: int) -> int:
        """Runs one whole group of up to `max_count` updates, and returns its size."""
        config = self._config
        per_iteration = self.iteration_steps // config.train_interval * config.gradient_steps
        # XLA compiles once for each size, so a remainder is split into powers of two.
        group = self.begin_group(min(per_iteration, 1 << max_count.bit_length() - 1))
        self.run_group(group, group.size, is_final=True)
        self.end_group(group)
        return group.size

    def begin_group(self, update_count: int) -> UpdateGroup:
        """Prepares up to `update_count` updates, as many as `max_group_size` allows."""
        state, group = self._state, UpdateGroup(min(update_count, self.max_group_size))
        updates = state.progress.updates
        if updates == 0:  # The user may have set weights since construction.
            state.target_network.copy_online_weights()
        state.optimizer.apply_schedule(state.progress.scheduled_updates)
        interval = schedules.compute_statistics_interval(updates, state.replay.storage.filled_size)
        is_due = (updates + group.size) // interval > updates // interval
        self._input_statistics.update(interval * is_due)

        if self._value_statistics:
            self._reward_transform = self._value_statistics.update(is_due)
        if is_due or updates == 0:
            update_support(state, self._reward_transform)
        group.conservatism = select_penalty_weight(state)
        return group

    def run_group(self, group: UpdateGroup, stop: int, is_final: bool = False) -> None:
        """Runs the group's updates up to index `stop`. Unless `is_final`, they can be rewound."""
        state, config, group.undo = self._state, self._config, None
        if group.size and group.indices is None:
            beta = schedules.compute_priority_beta(config, state.progress.scheduled_updates)
            group.indices, batches = state.replay.sample(
                group.size, config.batch_size, beta, self._reward_transform, group.conservatism
            )
            first_seed = config.derive_seed() + state.progress.updates * config.batch_size
            seeds = (first_seed + np.arange(group.indices.size)).astype(np.int32)
            batches = batches._replace(seeds=seeds.reshape(group.indices.shape))
            group.added_row_count = state.replay.storage.added_row_count
            group.tensors = list(map(convert_without_copy, flatten_present(batches)))
        if (update_count := min(stop, group.size) - group.completed) <= 0:
            return
        if not is_final:
            metrics, values = self.metrics.copy(), self.step.read_variables()
            group.undo = _Undo(group.completed, group.feedback, metrics, values)
        feedback, sums = self.step.run(
            group.tensors, group.completed, group.completed + update_count, bool(group.conservatism)
        )
        if not all(math.isfinite(sums[name]) for name in UPDATE_METRICS):
            raise DivergedError(
                f"Training diverged near step {state.progress.steps:,}: loss={sums['loss']}, "
                f"grad_norm={sums['grad_norm']}. Load the last checkpoint, and lower "
                "learning_rate."
            )
        group.feedback = group.feedback + feedback
        group.completed += update_count
        state.progress.updates += update_count
        sums["td_error"] *= self._reward_transform.scale
        sums["loss"] *= self._reward_transform.scale**state.loss.scale_exponent
        self.metrics.add(sums, update_count)

    def rewind_group(self, group: UpdateGroup, stop: int) -> None:
        """Reverts the updates from index `stop` on, whose steps were not taken after all."""
        if group.undo and stop < group.completed:
            self._state.progress.updates -= group.completed - group.undo.completed
            group.completed, group.feedback, self.metrics, values = group.undo
            self.step.assign_variables(values)
            self.run_group(group, stop, is_final=True)

    def end_group(self, group: UpdateGroup) -> None:
        """Stores the new priorities, and applies the target updates that have become due."""
        state, progress, tau = self._state, self._state.progress, self._config.tau
        if group.indices is not None:
            errors, gaps = np.reshape(group.feedback, (-1, 2)).T
            gaps = gaps * np.float32(self._reward_transform.scale)
            state.replay.store_feedback(group.indices.ravel(), errors, gaps, group.added_row_count)
        update_range = progress.updates_at_target_check, progress.updates
        if count := schedules.count_target_updates(self._config, *update_range):
            self.step.update_target_network(1 - (1 - tau) ** count)
        progress.conservative_updates += group.completed * bool(group.conservatism)
        progress.target_updates += count
        progress.updates_at_target_check = progress.updates
