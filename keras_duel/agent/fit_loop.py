"""One call of `fit`: epochs, evaluations and checkpoints around the trainer."""

import contextlib
import math
import time

from keras_duel.agent.diagnostics import Diagnostics
from keras_duel.agent.epoch_logger import EpochLogger
from keras_duel.agent.persistence import compute_digest, save_agent
from keras_duel.agent.runtime import Runtime
from keras_duel.analysis.evaluation import Evaluation
from keras_duel.networks.divergence import DivergedError
from keras_duel.runs.callbacks import CallbackDispatcher
from keras_duel.runs.progress import ProgressDisplay
from keras_duel.runs.signals import DeferredSignals

_MIN_CHECKPOINT_SECONDS = 60
# Seconds of training for each second of saving, which limits checkpoints to about 2.5% of a run.
_TRAIN_TO_SAVE_RATIO = 40
_ASSUMED_WRITE_BYTES_PER_SECOND = 500e6
_SHUTDOWN_TIMEOUT_SECONDS = 1


class _Interrupted(Exception):
    """Aborts an iteration or an evaluation after a signal."""


class _EpisodeEnded(Exception):
    """Pauses an iteration, so that an evaluation can borrow the environment."""


class FitLoop:
    """Trains up to a step. When it returns or raises, the run directory is up to date."""

    def __init__(
        self, runtime: Runtime, callbacks: CallbackDispatcher, display: ProgressDisplay
    ) -> None:
        self._runtime, self._callbacks, self._display = runtime, callbacks, display
        self._parts = parts = runtime.parts
        self._directory, self._progress = parts.binding.directory, parts.state.progress
        self._config = config = parts.state.config
        self._logger = EpochLogger(runtime, callbacks, display)
        self._signals, self._diagnostics = DeferredSignals(), Diagnostics(runtime)
        self._next_save_time = math.inf
        self._is_evaluation_due = False
        self._eval_interval = config.eval_interval
        if config.eval_interval is None and callbacks.requires_evaluation:
            self._eval_interval = config.log_interval
        elif config.eval_interval is None and self._directory:
            self._eval_interval = math.ceil(config.total_steps / 5)

    def run(self, requested_stop: int) -> None:
        progress, callbacks, journal = self._progress, self._callbacks, self._parts.binding.journal
        start_step = progress.steps - journal.lag
        stop_step = journal.begin_call(progress.steps, requested_stop, callbacks.description)
        has_work, logs, first_step = stop_step > progress.steps, {}, progress.steps
        self._logger.begin(start_step, stop_step)
        replay_bytes = sum(array.nbytes for array in self._parts.state.replay.get_arrays().values())
        self._schedule_save(replay_bytes / _ASSUMED_WRITE_BYTES_PER_SECOND)
        state, epochs = self._parts.state, math.ceil(stop_step / self._config.log_interval)
        callbacks.begin(state.model, state.optimizer.keras_optimizer, epochs)
        with self._signals, self._display:
            try:
                # Runs the updates that an interruption left undone.
                self._runtime.trainer.run(progress.steps, self._on_step)
                while progress.steps < stop_step and not callbacks.is_stop_requested:
                    logs = self._run_epoch(stop_step)
                if has_work:
                    stopped_by = callbacks.description if progress.steps < stop_step else None
                    journal.end_call(progress.steps, stopped_by)
                # As in Keras, an interruption skips this: a callback may restore earlier weights.
                callbacks.dispatch("on_train_end", logs)
            except DivergedError:
                raise
            except BaseException:
                if self._signals.is_forced:
                    raise
                # The training state is consistent when an environment or a callback fails.
                self._save_checkpoint()
                if self._signals.received is None:
                    raise
            self._save_checkpoint()
            if self._signals.received is not None:
                saved = f" and saved in {self._directory}" if self._directory else ""
                self._display.print_message(f"Stopped at step {progress.steps:,}{saved}.")
        self._diagnostics.check_run(first_step)

    def _run_epoch(self, stop_step: int) -> dict[str, float]:
        """An epoch ends at a multiple of `log_interval`, at an evaluation, or at `stop_step`."""
        progress, config = self._progress, self._config
        self._logger.begin_epoch()
        end_step = min(stop_step, self._get_next_multiple(config.log_interval))
        evaluation, is_save_due = None, False
        while progress.steps < end_step and evaluation is None:
            if self._signals.received is not None:
                raise _Interrupted
            if is_save_due:
                self._save_checkpoint()
            eval_step = self._get_next_multiple(self._eval_interval)
            save_step = self._get_next_multiple(config.checkpoint_interval)
            with contextlib.suppress(_EpisodeEnded):
                self._runtime.trainer.run(int(min(end_step, eval_step, save_step)), self._on_step)
            self._logger.log_episodes()
            self._is_evaluation_due |= progress.steps >= eval_step
            if self._is_evaluation_due and (progress.steps >= stop_step or self._can_evaluate()):
                evaluation = self._evaluate()
            is_save_due = progress.steps >= save_step or time.monotonic() > self._next_save_time
        logs = self._logger.end_epoch(evaluation)
        self._diagnostics.check_epoch(logs.get("mean_q", math.nan))
        # The last checkpoint is written by `run`, together with the end of the call.
        if is_save_due and progress.steps < stop_step and not self._callbacks.is_stop_requested:
            self._save_checkpoint()
        return logs

    def _get_next_multiple(self, interval: int | None) -> float:
        return (self._progress.steps // interval + 1) * interval if interval else math.inf

    def _can_evaluate(self) -> bool:
        """A single instance is borrowed between its episodes, unless they outlast an evaluation."""
        collector = self._runtime.collector
        if not self._parts.open_source().is_instance or collector.pool.size > 1:
            return True
        is_too_long = collector.lengths[0] >= (self._config.eval_max_steps or math.inf)
        return collector.is_between_episodes or is_too_long

    def _evaluate(self) -> Evaluation:
        self._is_evaluation_due = False
        self._runtime.trainer.run(self._progress.steps, self._on_step)
        evaluation = self._runtime.evaluate(self._config.eval_episodes, on_step=self._on_step)
        if math.isnan(evaluation.mean):  # The task never ends, and `evaluate` has warned.
            self._eval_interval = 0
        return evaluation

    def _on_step(self) -> bool:
        """Refreshes the display. Returns whether the trainer should pause."""
        now = time.monotonic()
        if self._display.is_refresh_due(now):
            self._logger.show_progress()
        if self._is_evaluation_due and self._runtime.collector.is_between_episodes:
            raise _EpisodeEnded
        if self._signals.received is None:
            return now > self._next_save_time
        if now > self._signals.received_at + _SHUTDOWN_TIMEOUT_SECONDS:
            raise _Interrupted
        return True

    def _save_checkpoint(self) -> None:
        self._logger.log_episodes()
        if self._directory and compute_digest(self._parts) != self._parts.binding.saved_digest:
            start_time = time.monotonic()
            save_agent(self._directory, self._parts)
            self._schedule_save(time.monotonic() - start_time)

    def _schedule_save(self, save_seconds: float) -> None:
        if self._directory and self._config.checkpoint_interval is None:
            delay = max(_MIN_CHECKPOINT_SECONDS, _TRAIN_TO_SAVE_RATIO * save_seconds)
            self._next_save_time = time.monotonic() + delay
