"""Workers as actors on a Ray cluster."""

import contextlib
import os
from typing import Any

from keras_duel.envs.workers.transport import CLOSE_TIMEOUT_SECONDS, Death, Reply, Transport
from keras_duel.envs.workers.worker import Request, Worker
from keras_duel.utils.ray_session import open_ray_session


class _RayWorker(Worker):
    def __init__(self, environment: dict[str, str]) -> None:
        super().__init__()
        os.environ.update(environment)


class RayTransport(Transport):
    def __init__(self, address: str) -> None:
        self._stack = contextlib.ExitStack()
        self._ray, self._environment = self._stack.enter_context(open_ray_session(address))
        # An actor that reserved a CPU could wait for ever for one, after a node has died.
        self._actor_class = self._ray.remote(
            num_cpus=0, scheduling_strategy="SPREAD", enable_task_events=False
        )(_RayWorker)
        self._actors: dict[int, Any] = {}
        self._index_by_reference: dict[Any, int] = {}

    def start_worker(self, index: int) -> None:
        if index in self._actors:
            self._ray.kill(self._actors[index])
        self._index_by_reference = {x: i for x, i in self._index_by_reference.items() if i != index}
        self._actors[index] = self._actor_class.remote(self._environment)

    def send_request(self, index: int, request: Request) -> None:
        self._index_by_reference[self._actors[index].handle_request.remote(tuple(request))] = index

    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        references = list(self._index_by_reference)
        self._ray.wait(references, timeout=timeout)
        ready, _ = self._ray.wait(references, num_returns=len(references), timeout=0)
        return [(self._index_by_reference.pop(x), self._read_reply(x)) for x in ready]

    def _read_reply(self, reference: Any) -> Reply:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            return Death(str(error))

    def close(self) -> None:
        with self._stack:
            if self._actors and self._ray.is_initialized():
                for index in self._index_by_reference.values():  # They may be stuck in a step.
                    self._ray.kill(self._actors[index])
                references = [actor.close.remote() for actor in self._actors.values()]
                self._ray.wait(
                    references, num_returns=len(references), timeout=CLOSE_TIMEOUT_SECONDS
                )
                while self._actors:
                    self._ray.kill(self._actors.popitem()[1])
