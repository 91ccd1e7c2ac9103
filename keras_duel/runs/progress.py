"""Displays training progress: a bar on a terminal, plain lines elsewhere."""

import collections
import contextlib
import datetime
import math
import sys
import time
import warnings
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from keras_duel.utils.formatting import format_number

_REFRESH_SECONDS = 0.25


class ProgressDisplay(contextlib.ExitStack):
    """`verbose` is 0 for silence, 1 for a bar, 2 for lines, or `"auto"` to follow the output."""

    def __init__(self, verbose: Any) -> None:
        super().__init__()
        if verbose not in ("auto", 0, 1, 2):
            raise ValueError(f'verbose must be "auto", 0, 1 or 2. Received: {verbose!r}.')
        self._mode = (1 if sys.stdout.isatty() else 2) if verbose == "auto" else verbose
        self.total_steps = 0
        self._samples = collections.deque([(time.monotonic(), 0)], maxlen=40)
        self._bar: Progress | None = None

    def reset_rate(self, step: int) -> None:
        self._samples.clear()
        self._samples.append((time.monotonic(), step))

    def print_message(self, message: str) -> None:
        if self._mode:
            print(message, flush=True)

    def notify(self, message: str) -> None:
        """Prints a message that the user must see, or warns with it when silent."""
        if self._mode:
            print(message, flush=True)
        else:
            warnings.warn(message, stacklevel=1)

    def is_refresh_due(self, now: float) -> bool:
        return self._mode == 1 and now - self._samples[-1][0] > _REFRESH_SECONDS

    def show(self, step: int, score: float, epsilon: float, is_warming_up: bool) -> None:
        if not self._mode:
            return
        now = time.monotonic()
        sample_time, sample_step = self._samples[0 if self._mode == 1 else -1]
        self._samples.append((now, step))
        steps_per_second = (step - sample_step) / max(now - sample_time, 1e-9)
        fields = [
            f"{step:,}/{self.total_steps:,}",
            "return " + ("-" if math.isnan(score) else format_number(score, 1)),
            *[f"eps {epsilon:.2f}"] * (not math.isnan(epsilon)),
            f"{steps_per_second:,.0f} steps/s",
        ]
        if is_warming_up:
            # Warm-up steps are much faster, so they would distort the remaining time.
            fields.append("warming up")
            self.reset_rate(step)
        elif steps_per_second:
            seconds = round(max(self.total_steps - step, 0) / steps_per_second)
            fields.append(f"{datetime.timedelta(seconds=seconds)} left")
        if self._mode == 2:
            self.print_message("  ".join(fields))
            return
        if self._bar is None:
            text = TextColumn("{task.description}", table_column=Column(no_wrap=True))
            bar = Progress(BarColumn(bar_width=None), text, console=Console(), auto_refresh=False)
            self._bar = self.enter_context(bar)
            self._task = bar.add_task("", total=self.total_steps)
        self._bar.update(self._task, completed=step, description="  ".join(fields), refresh=True)
