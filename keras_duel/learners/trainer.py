"""The training loop. In each iteration the learner runs on one thread while another collects.

An iteration's batches are sampled, and the actor's weights copied, at its start. Its transitions
enter the replay buffer, and priorities and the target network change, at its end. The two threads
therefore share no mutable state, and a seed gives the same run however they are scheduled.
"""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from keras_duel.learners import schedules
from keras_duel.learners.conservatism import compute_penalty_factor
from keras_duel.learners.learner import Learner, UpdateGroup
from keras_duel.learners.state import TrainingState


class ExperienceSource(Protocol):
    """Fills the replay buffer, and advances `Progress.steps`.

    Attributes:
        can_fail: `collect` may stop early, so the learner must be able to rewind its updates. That
            costs a copy of the weights and the optimizer's state in each iteration.
    """

    can_fail: bool

    def begin_iteration(self) -> None:
        """Runs while the learner is idle, so it may read the online weights."""

    def collect(self, stop_step: int, on_step: Callable[[], object]) -> None:
        """Buffers transitions up to `stop_step`, concurrently with the learner."""

    def flush(self) -> None:
        """Adds the buffered transitions to the replay buffer and counts them."""


class _Iteration(NamedTuple):
    start_step: int
    stop_step: int
    updates: UpdateGroup


class Trainer:
    """Runs training iterations."""

    def __init__(self, state: TrainingState, learner: Learner, source: ExperienceSource) -> None:
        self._state, self._learner, self._source = state, learner, source
        self._iteration: _Iteration | None = None

    def run(self, stop_step: int, on_step: Callable[[], bool]) -> None:
        """Collects up to `stop_step`, and runs exactly the updates that are due by then.

        `on_step` is called before each step and each further group of updates. It returns True to
        pause at the end of the iteration, or raises to stop immediately. Neither changes the run.
        """
        progress = self._state.progress
        if stop_step > max(progress.steps, progress.first_update_step):
            # Reports an invalid loss before the warm-up.
            self._learner.step.compile(bool(compute_penalty_factor(self._state)))
        with ThreadPoolExecutor(1, "keras-duel-learner") as executor:
            self._run_pending_updates(on_step)
            while progress.trained_steps < (final_step := max(stop_step, progress.steps)):
                iteration = self._iteration = self._iteration or self._begin_iteration()
                self._advance(iteration, min(final_step, iteration.stop_step), executor, on_step)
                if progress.trained_steps == iteration.stop_step:
                    self._end_iteration(iteration)
                    self._run_pending_updates(on_step)
                    if on_step():
                        stop_step = progress.steps

    def _begin_iteration(self) -> _Iteration:
        progress = self._state.progress
        start = progress.trained_steps
        stop, updates = start + self._learner.iteration_steps, UpdateGroup(0)
        if start < progress.first_update_step:
            stop = min(start + schedules.MAX_ITERATION_STEPS, progress.first_update_step)
        elif len(self._state.replay):
            updates = self._learner.begin_group(self._count_due_updates(start, stop))
        self._source.begin_iteration()
        return _Iteration(start, stop, updates)

    def _advance(
        self, iteration: _Iteration, step: int, executor: Executor, on_step: Callable[[], bool]
    ) -> None:
        """Collects up to `step` while the learner runs the updates for those steps."""
        learner, progress, start = self._learner, self._state.progress, iteration.start_step
        due_count, is_final = self._count_due_updates(start, step), not self._source.can_fail
        future = executor.submit(learner.run_group, iteration.updates, due_count, is_final)
        try:
            self._source.collect(step, on_step)
        finally:
            future.exception()  # Waits, because the learner reads the replay buffer.
            self._source.flush()
            future.result()
            progress.trained_steps = min(step, progress.steps)
            if progress.steps < step:
                learner.rewind_group(
                    iteration.updates, self._count_due_updates(start, progress.steps)
                )

    def _end_iteration(self, iteration: _Iteration) -> None:
        self._iteration = None
        self._learner.end_group(iteration.updates)
        # The rest exceeded the group's memory limit, or found the buffer empty.
        due_count = self._count_due_updates(iteration.start_step, iteration.stop_step)
        self._state.progress.pending_updates = due_count - iteration.updates.completed

    def _run_pending_updates(self, on_step: Callable[[], bool]) -> None:
        progress = self._state.progress
        while progress.pending_updates and len(self._state.replay):
            on_step()
            progress.pending_updates -= self._learner.run_next_group(progress.pending_updates)
        progress.pending_updates = 0

    def _count_due_updates(self, start_step: int, stop_step: int) -> int:
        config, count = self._state.config, schedules.count_due_updates
        is_warmup = start_step < self._state.progress.first_update_step
        return 0 if is_warmup else count(config, stop_step) - count(config, start_step)
