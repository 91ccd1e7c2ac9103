"""Keeps track of the workers' requests, and replaces the workers that die."""

import collections
import time
import weakref

from keras_duel.envs.workers.packing import Row
from keras_duel.envs.workers.process_transport import ProcessTransport
from keras_duel.envs.workers.ray_transport import RayTransport
from keras_duel.envs.workers.transport import ABORT_TIMEOUT_SECONDS, Death, Transport
from keras_duel.envs.workers.worker import Failure, Request

# A worker may be replaced this many times in succession. This many steps end a succession.
_MAX_RESTARTS, _RECOVERY_STEPS = 5, 500


class Supervisor:
    """Starts each worker at its first request.

    Attributes:
        open_requests: The request that each busy worker is executing.
        open_pools: The names of the pools that each live worker holds.
        restart_count: The workers that have died since the reader last reset this count.
    """

    def __init__(self, ray_address: str | None) -> None:
        self._transport: Transport = (
            RayTransport(ray_address) if ray_address else ProcessTransport()
        )
        self.open_requests: dict[int, Request] = {}
        self.open_pools: dict[int, set[str]] = {}
        self.restart_count = 0
        self._recent_deaths: collections.Counter[int] = collections.Counter()
        self._steps_since_death: collections.Counter[int] = collections.Counter()
        self.close = weakref.finalize(self, self._transport.close)

    def send_request(self, index: int, request: Request) -> None:
        if index not in self.open_pools:
            self._transport.start_worker(index)
            self.open_pools[index] = set()
        self.open_requests[index] = request
        self._transport.send_request(index, request)

    def receive_replies(self, timeout: float) -> list[tuple[int, list[Row] | None]]:
        """Returns the replies to open requests. A worker that has died replies None.

        Raises:
            Exception: The one that an environment raised.
            RuntimeError: A worker keeps dying.
        """
        replies, errors = [], []
        for index, reply in self._transport.receive_replies(timeout):
            request = self.open_requests.pop(index, None)
            if isinstance(reply, Death):
                errors += self._record_death(index, reply)
            elif isinstance(reply, Failure):
                errors.append(reply.create_error(index))
            elif request and request.method == "step":
                self._steps_since_death[index] += len(request.values)
            elif request and request.method == "open":
                self.open_pools[index].add(request.pool_name)
            if request:
                replies.append((index, reply if isinstance(reply, list) else None))
        if errors:
            raise errors[0]
        return replies

    def _record_death(self, index: int, death: Death) -> list[Exception]:
        del self.open_pools[index]
        self.restart_count += 1
        if self._steps_since_death.pop(index, 0) >= _RECOVERY_STEPS:
            self._recent_deaths[index] = 0
        self._recent_deaths[index] += 1
        if self._recent_deaths[index] <= _MAX_RESTARTS:
            return []
        message = (
            f"Worker {index} died {self._recent_deaths.pop(index)} times, each within "
            f"{_RECOVERY_STEPS} steps of its start. The last cause was: {death.cause}. Check the "
            "environment for a crash or a lack of memory; with num_workers=0 it runs in this "
            "process."
        )
        return [RuntimeError(message)]

    def discard_requests(self) -> None:
        """Ignores the outcome of the open requests. A worker that stays busy is replaced."""
        deadline = time.monotonic() + ABORT_TIMEOUT_SECONDS
        while self.open_requests and (timeout := deadline - time.monotonic()) > 0:
            for index, reply in self._transport.receive_replies(timeout):
                self.open_requests.pop(index, None)
                if isinstance(reply, Death):
                    del self.open_pools[index]
        while self.open_requests:
            self._transport.start_worker(index := self.open_requests.popitem()[0])
            self.open_pools[index] = set()
