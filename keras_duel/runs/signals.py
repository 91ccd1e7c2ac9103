"""Defers Ctrl-C and SIGTERM until the run is saved."""

import signal
import threading
import time
from typing import Any, Self


class DeferredSignals:
    """Records the first signal, and delivers it on exit. A second Ctrl-C sets `is_forced`."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.received_at = 0.0
        self.is_forced = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[signal_number] = signal.signal(
                        signal_number, self._record_signal
                    )
        return self

    def _record_signal(self, signal_number: int, frame: object) -> None:
        if self.received is None:
            self.received, self.received_at = signal_number, time.monotonic()
        elif signal_number == signal.SIGINT:
            self.is_forced = True
            raise KeyboardInterrupt

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)
        # An error from a failed save takes precedence over the signal.
        if self.received is not None and error is None:
            signal.raise_signal(self.received)
