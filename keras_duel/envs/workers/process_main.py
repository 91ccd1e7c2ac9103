"""The main module of a worker process. Its arguments are two file descriptors."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

import ale_py

from keras_duel.envs.workers.transport import ABORT_TIMEOUT_SECONDS
from keras_duel.envs.workers.worker import Worker


def _exit_with_parent(lifeline: int) -> None:
    """Also stops an environment that is stuck in a step, and the processes that it started."""
    os.read(lifeline, 1)
    time.sleep(ABORT_TIMEOUT_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    descriptor, lifeline = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Each would print its banner.
    connection = Connection(descriptor)
    with contextlib.closing(Worker()) as worker, contextlib.suppress(EOFError, ConnectionError):
        while True:
            reply = worker.handle_request(pickle.loads(connection.recv_bytes()))
            connection.send_bytes(pickle.dumps(reply))
    sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
