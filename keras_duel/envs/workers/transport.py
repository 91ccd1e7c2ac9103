"""The interface over the places where workers run."""

import abc
from typing import NamedTuple

from keras_duel.envs.workers.packing import Row
from keras_duel.envs.workers.worker import Failure, Request

#: How long a worker may take to finish an abandoned request, and to close its environments.
ABORT_TIMEOUT_SECONDS, CLOSE_TIMEOUT_SECONDS = 2, 30


class Death(NamedTuple):
    """Takes the place of the reply of a worker that has died."""

    cause: str


type Reply = list[Row] | Failure | Death | None


class Transport(abc.ABC):
    """Starts workers and carries their messages. A worker has one open request at most."""

    @abc.abstractmethod
    def start_worker(self, index: int) -> None:
        """Starts a worker without waiting for it, and kills any that had this index."""

    @abc.abstractmethod
    def send_request(self, index: int, request: Request) -> None:
        """Returns at once, also if the worker is dead."""

    @abc.abstractmethod
    def receive_replies(self, timeout: float) -> list[tuple[int, Reply]]:
        """Waits up to `timeout` seconds for a reply, and returns all that have arrived."""

    @abc.abstractmethod
    def close(self) -> None:
        """Lets the workers close their environments, and stops them."""
