"""The code that runs in a worker, whichever way its requests arrive."""

import contextlib
import traceback
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import cloudpickle
import numpy as np

from keras_duel.envs.pool import EnvPool
from keras_duel.envs.workers.packing import Row, pack_rows


class Request(NamedTuple):
    """A call on one of a worker's pools. Indices are those of the worker's own environments.

    Attributes:
        values: The seeds of a reset, or the actions of a step.
        env_indices: As for `EnvPool.send`. With None, the first `len(values)` take part.
        steps: The step count for error messages.
        pool_factory: For `"open"`: a pickled function that returns a pool's context manager.
    """

    pool_name: str
    method: Literal["open", "reset", "step", "close"]
    values: Sequence[int] = ()
    env_indices: list[int] | None = None
    steps: int = 0
    pool_factory: bytes = b""


class Failure(NamedTuple):
    """An exception in a worker, in a form that can always be transferred."""

    pickled_error: bytes
    traceback_text: str

    def create_error(self, worker_index: int) -> Exception:
        error = cloudpickle.loads(self.pickled_error)
        error.add_note(f"Raised in worker {worker_index}:\n{self.traceback_text.rstrip()}")
        return error


class Worker:
    """Holds a pool for training, and another during an evaluation."""

    def __init__(self) -> None:
        self._pools: dict[str, tuple[EnvPool, contextlib.ExitStack]] = {}

    def handle_request(self, request: tuple[Any, ...]) -> list[Row] | Failure | None:
        """Takes the fields of a `Request`, which as a plain tuple is faster to transfer."""
        try:
            return self._execute_request(request)
        except Exception as error:
            return Failure(_pickle_error(error), traceback.format_exc())

    def _execute_request(self, request: tuple[Any, ...]) -> list[Row] | None:
        name, method, values, env_indices, steps, pool_factory = request
        if method in ("open", "close"):
            if name in self._pools:
                self._pools.pop(name)[1].close()
            if method == "open":
                stack = contextlib.ExitStack()
                self._pools[name] = stack.enter_context(cloudpickle.loads(pool_factory)()), stack
            return None
        pool = self._pools[name][0]
        pool.steps, pool.active_count = steps, len(values)
        indices: Any = None if env_indices is None else np.array(env_indices)
        execute = pool.execute_step if method == "step" else pool.execute_reset
        return pack_rows(execute(np.array(values), indices), pool.env_labels)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1][1].close()


def _pickle_error(error: Exception) -> bytes:
    try:
        cloudpickle.loads(pickled := cloudpickle.dumps(error))
    except Exception:  # It holds a lock or a socket, or its constructor takes other arguments.
        return cloudpickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return pickled
