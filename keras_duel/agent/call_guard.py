"""Rejects calls that overlap: from another thread, a signal handler or a forked process."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator


@functools.cache
def _get_first_process_id() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """TensorFlow's threads do not survive a fork, so a call in the child would hang."""
    if _get_first_process_id() != os.getpid():
        raise RuntimeError(
            "An Agent cannot be used in a process that was forked after one was created, because "
            'TensorFlow would hang. Use the "spawn" or "forkserver" start method, and Agent.load().'
        )


class CallGuard:
    """Admits one call at a time, and calls from the callbacks of `fit`, when training is paused."""

    def __init__(self) -> None:
        check_not_forked()
        self._lock = threading.Lock()
        self._active_call = ""
        self._callback_thread: int | None = None

    @contextlib.contextmanager
    def enter(self, name: str) -> Iterator[None]:
        check_not_forked()
        if self._callback_thread == threading.get_ident() and name not in ("fit", "close"):
            with self._set_callback_thread(None):
                yield
        elif self._lock.acquire(blocking=False):
            try:
                self._active_call = name
                yield
            finally:
                self._lock.release()
        else:
            raise RuntimeError(
                f"{name}() was called while {self._active_call}() is running on the same agent. "
                "Wait for it to return. A Keras callback may call any method but fit and close."
            )

    def allow_nested_calls(self) -> contextlib.AbstractContextManager[None]:
        return self._set_callback_thread(threading.get_ident())

    @contextlib.contextmanager
    def _set_callback_thread(self, thread_id: int | None) -> Iterator[None]:
        previous, self._callback_thread = self._callback_thread, thread_id
        try:
            yield
        finally:
            self._callback_thread = previous
