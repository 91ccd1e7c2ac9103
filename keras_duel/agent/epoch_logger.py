"""Sends each epoch's metrics to the callbacks, the `History`, the display and the CSV files."""

import math
import time
from typing import Any

import numpy as np

from keras_duel.actors.progress import Episode
from keras_duel.agent.runtime import Runtime
from keras_duel.analysis.evaluation import Evaluation
from keras_duel.learners.metrics import LOG_COLUMNS
from keras_duel.runs import tables
from keras_duel.runs.callbacks import CallbackDispatcher
from keras_duel.runs.progress import ProgressDisplay
from keras_duel.runs.run_directory import save_if_best


class EpochLogger:
    def __init__(
        self, runtime: Runtime, callbacks: CallbackDispatcher, display: ProgressDisplay
    ) -> None:
        self._runtime, self._callbacks, self._display = runtime, callbacks, display
        self._state, self._progress = runtime.parts.state, runtime.parts.state.progress
        self._directory = runtime.parts.binding.directory

    def begin(self, start_step: int, stop_step: int) -> None:
        """Removes rows that a resumed run writes again, and reads those that it skips."""
        current_step, interval = self._progress.steps, self._state.config.log_interval
        self._display.reset_rate(current_step)
        if self._directory is None:
            return
        metrics_path = self._directory / tables.METRICS_FILE
        tables.truncate_table(metrics_path, LOG_COLUMNS, current_step)
        tables.truncate_table(self._directory / tables.EPISODES_FILE, Episode._fields, current_step)
        for logs in tables.read_records(metrics_path) if start_step < current_step else ():
            # A call's last step may exceed its request, so the row that crosses it is included.
            if start_step < logs["step"] and start_step < stop_step:
                self._callbacks.append_history(start_step // interval, logs)
                start_step = int(logs["step"])

    def begin_epoch(self) -> None:
        self._start_step, self._start_time = self._progress.steps, time.monotonic()
        self._epoch = self._start_step // self._state.config.log_interval
        self._callbacks.dispatch("on_epoch_begin", self._epoch, {})

    def end_epoch(self, evaluation: Evaluation | None) -> dict[str, float]:
        logs = self._collect_logs(evaluation)
        self.show_progress()
        if self._directory and evaluation and not math.isnan(evaluation.mean):
            score = {"step": self._progress.steps} | evaluation.to_json()
            save_if_best(self._directory, self._state.model, score)
        try:
            self._callbacks.end_epoch(self._epoch, logs)
        finally:
            self._callbacks.append_history(self._epoch, logs)
            if self._directory:
                tables.append_records(
                    self._directory / tables.METRICS_FILE, [_select_numbers(logs)]
                )
        return logs

    def log_episodes(self) -> None:
        source = self._runtime.experience
        episodes, source.unlogged_episodes = source.unlogged_episodes, []
        if self._directory and episodes:
            records = [episode._asdict() for episode in episodes]
            tables.append_records(self._directory / tables.EPISODES_FILE, records)

    def show_progress(self) -> None:
        source = self._runtime.experience
        self._display.show(
            source.steps,
            self._progress.compute_recent_means()[0],
            source.compute_exploration_rate(),
            is_warming_up=source.steps < self._progress.first_update_step + len(source.lengths),
        )

    def _collect_logs(self, evaluation: Evaluation | None) -> dict[str, float]:
        state, progress = self._state, self._progress
        episode_return, episode_length = progress.compute_recent_means()
        seconds = max(time.monotonic() - self._start_time, 1e-9)
        has_workers = state.config.num_workers or progress.worker_restarts
        eval_info = evaluation.compute_info_means() if evaluation else {}
        known = dict.fromkeys(
            filter(lambda x: x.startswith("eval_"), self._callbacks.history.history), math.nan
        )
        return {
            "step": progress.steps,
            "updates": progress.updates,
            "episodes": progress.episodes,
            "episode_return": episode_return,
            "episode_length": episode_length,
            **known,
            "eval_return": evaluation.mean if evaluation else math.nan,
            "eval_predicted_value": evaluation.predicted_value if evaluation else math.nan,
            "eval_discounted_return": evaluation.discounted_return if evaluation else math.nan,
            **self._runtime.learner.metrics.pop_means(),
            "epsilon": self._runtime.experience.compute_exploration_rate(),
            "learning_rate": float(state.optimizer.keras_optimizer.learning_rate.numpy()),
            "steps_per_second": (progress.steps - self._start_step) / seconds,
            **({"worker_restarts": progress.worker_restarts} if has_workers else {}),
            **self._runtime.experience.pop_info_means(),
            **{f"eval_{name}": value for name, value in eval_info.items()},
        }


def _select_numbers(logs: dict[Any, Any]) -> dict[str, Any]:
    """Keeps the scalars. A name that a spreadsheet would run as a formula gets a prefix."""
    arrays = {
        str(name): np.asarray(x) for name, x in logs.items() if not isinstance(x, list | tuple)
    }
    return {
        ("" if name[:1].isalnum() else "_") + name.strip(): array.item()
        for name, array in arrays.items()
        if array.size == 1 and array.dtype.kind in "biuf"
    }
