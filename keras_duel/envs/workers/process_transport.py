"""Workers in processes of this machine."""

import contextlib
import multiprocessing
import os
import pickle
import selectors
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection

from keras_duel.envs.workers.transport import CLOSE_TIMEOUT_SECONDS, Death, Reply, Transport
from keras_duel.envs.workers.worker import Request


class ProcessTransport(Transport):
    """Starts fresh interpreters: `multiprocessing` would run the user's script again in each."""

    def __init__(self) -> None:
        self._workers: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}
        self._selector = selectors.DefaultSelector()
        self._busy_indices: set[int] = set()
        # Nothing is written to this pipe. A worker reads its end when this process has ended.
        self._lifeline = multiprocessing.Pipe(duplex=False)

    def start_worker(self, index: int) -> None:
        if index in self._workers:
            self._kill_worker(index)
        connection, worker_connection = multiprocessing.Pipe()
        descriptors = worker_connection.fileno(), self._lifeline[0].fileno()
        with worker_connection:
            process = subprocess.Popen(
                [sys.executable, "-Pm", f"{__package__}.process_main", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C must reach only the agent, which then saves.
            )
        self._workers[index] = process, connection
        self._selector.register(connection, selectors.EVENT_READ, index)

    def send_request(self, index: int, request: Request) -> None:
        self._busy_indices.add(index)
        with contextlib.suppress(OSError):
            self._workers[index][1].send_bytes(pickle.dumps(tuple(request)))

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        if indices := [key.data for key, _ in self._selector.select(timeout)]:
            return [(index, self._read_reply(index)) for index in indices]
        # A process that an environment has forked keeps a dead worker's connection open.
        indices = [i for i in self._busy_indices if self._workers[i][0].poll() is not None]
        return [(index, self._kill_worker(index)) for index in indices]

    def _read_reply(self, index: int) -> Reply:
        self._busy_indices.discard(index)
        try:
            return pickle.loads(self._workers[index][1].recv_bytes())
        except EOFError, OSError:
            return self._kill_worker(index)

    def _kill_worker(self, index: int) -> Death:
        process, connection = self._workers.pop(index)
        self._busy_indices.discard(index)
        self._selector.unregister(connection)
        connection.close()
        code = _kill_process_group(process)
        return Death(f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit {code}")

    def close(self) -> None:
        for index in list(self._busy_indices):  # They may be stuck in a step.
            self._kill_worker(index)
        self._selector.close()
        for _, connection in self._workers.values():
            connection.close()
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        while self._workers:
            process, _ = self._workers.popitem()[1]
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            _kill_process_group(process)
        for end in self._lifeline:
            end.close()


def _kill_process_group(process: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()
