"""A pool whose environments are divided among workers."""

import functools
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager

import cloudpickle
import numpy as np

from keras_duel.envs.pool import EnvPool, TimeStepBatch
from keras_duel.envs.workers.packing import Row, unpack_rows
from keras_duel.envs.workers.supervisor import Supervisor
from keras_duel.envs.workers.worker import Request
from keras_duel.specs.environment import EnvironmentSpec

#: Runs in a worker. It opens a pool for the environments with the given indices.
type PoolFactory = Callable[[list[int]], AbstractContextManager[EnvPool]]

_POLL_SECONDS = 0.2


class WorkerEnvPool(EnvPool):
    """Worker w of n has the environments w, w + n, ..., so the first ones are spread evenly.

    When a worker dies, each of its environments answers the step with a START row instead.

    Attributes:
        env_indices_by_worker: The environments of each worker.
    """

    supports_partial_reset = True

    def __init__(
        self,
        supervisor: Supervisor,
        name: str,
        factory: PoolFactory,
        env_spec: EnvironmentSpec,
        size: int,
        worker_count: int,
    ) -> None:
        super().__init__(env_spec, size)
        self._supervisor, self._name, self._factory = supervisor, name, factory
        self.env_indices_by_worker = [
            np.arange(index, size, worker_count) for index in range(min(worker_count, size))
        ]
        self._requests: dict[int, Request] = {}
        # By worker that has opened this pool: whether it has reset all its environments since.
        self._has_episodes: dict[int, bool] = {}
        self._last_seed = 0

    def _submit_request(self, worker: int, request: Request) -> None:
        """First opens the pool in a worker that lacks it. Its next step then becomes a reset."""
        supervisor, env_indices = self._supervisor, self.env_indices_by_worker[worker]
        self._requests[worker] = request
        is_open = self._name in supervisor.open_pools.get(worker, ())
        if not is_open or worker not in self._has_episodes:
            self._has_episodes[worker] = False
            factory = _pickle_factory(functools.partial(self._factory, env_indices.tolist()))
            return supervisor.send_request(
                worker, Request(self._name, "open", pool_factory=factory)
            )
        if request.method == "step" and not self._has_episodes[worker]:
            rng = np.random.default_rng([self._last_seed, self.steps, worker])
            seeds = rng.integers(2**30, size=len(env_indices)).tolist()
            request = Request(self._name, "reset", seeds, list(range(len(seeds))), self.steps)
        if request.method == "reset" and len(request.values) == len(env_indices):
            self._has_episodes[worker] = True
        supervisor.send_request(worker, request)

    def _receive_rows(self) -> dict[int, list[Row]]:
        rows_by_worker = {}
        for worker, reply in self._supervisor.receive_replies(_POLL_SECONDS):
            request = self._requests.pop(worker)
            if reply is None:  # The worker has died, or has just opened the pool.
                self._submit_request(worker, request)
            else:
                rows_by_worker[worker] = reply
        return rows_by_worker

    def _receive_all_batches(self) -> TimeStepBatch:
        rows: list[Row] = []
        while self._requests:
            rows += itertools.chain(*self._receive_rows().values())
        return unpack_rows(rows, self.env_spec)

    def _discard_requests(self) -> None:
        """An exception leaves other workers busy."""
        self._supervisor.discard_requests()
        self._requests.clear()

    def execute_reset(self, seeds: np.ndarray, env_indices: np.ndarray) -> TimeStepBatch:
        self._discard_requests()
        self._last_seed = int(seeds[0])
        local_indices, workers = np.divmod(env_indices, len(self.env_indices_by_worker))
        for worker in np.unique(workers).tolist():
            arguments = seeds[workers == worker].tolist(), local_indices[workers == worker].tolist()
            self._submit_request(worker, Request(self._name, "reset", *arguments, self.steps))
        return self._receive_all_batches()

    def execute_step(self, actions: np.ndarray, env_indices: np.ndarray | None) -> TimeStepBatch:
        for worker, own_indices in enumerate(self.env_indices_by_worker):
            selected = None
            if env_indices is not None:
                selected = np.flatnonzero(np.isin(own_indices, env_indices)).tolist()
            if worker < len(actions) and selected != []:
                own_actions = actions[own_indices[own_indices < len(actions)]]
                self.send_to_worker(worker, own_actions, selected)
        return self._receive_all_batches()

    def send_to_worker(
        self, worker: int, actions: np.ndarray, local_indices: list[int] | None = None
    ) -> None:
        """Steps the worker's first `len(actions)` environments, and returns without waiting."""
        request = Request(self._name, "step", actions.tolist(), local_indices, self.steps)
        self._submit_request(worker, request)

    def recv_from_workers(self) -> tuple[dict[int, list[Row]], TimeStepBatch | None]:
        """Waits briefly. Returns the rows of each worker that has finished, also as one batch."""
        if not (rows_by_worker := self._receive_rows()):
            return {}, None
        time_steps = unpack_rows(itertools.chain(*rows_by_worker.values()), self.env_spec)
        return rows_by_worker, self._update_observations(time_steps)

    def pop_restart_count(self) -> int:
        count, self._supervisor.restart_count = self._supervisor.restart_count, 0
        return count

    def close(self) -> None:
        """Closes the environments. The workers go on running."""
        self._discard_requests()
        for worker, names in list(self._supervisor.open_pools.items()):
            if self._name in names:
                names.remove(self._name)
                self._supervisor.send_request(worker, Request(self._name, "close"))
        while self._supervisor.open_requests:
            self._supervisor.receive_replies(_POLL_SECONDS)


def _pickle_factory(factory: Callable[[], object]) -> bytes:
    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise TypeError(
            "With num_workers, the environment's factory and all that it refers to are copied to "
            f"each worker, so they must be picklable. Pickling raised: {error}. Open files, locks "
            "and connections inside the factory."
        ) from error
