"""A collector that lets each worker take its next step as soon as it has finished the last."""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from keras_duel.actors.collector import Collector
from keras_duel.envs.workers.packing import Row, unpack_rows
from keras_duel.envs.workers.pool import WorkerEnvPool


@dataclass
class _Round:
    """One step of the first `len(actions)` environments, which they take at different times."""

    step: int
    samples: np.ndarray
    actions: np.ndarray
    gaps: np.ndarray
    waiting_count: int
    rows: list[Row] = field(default_factory=list)


class AsyncCollector(Collector):
    """Gives the same run as `Collector`.

    Within an iteration the weights are constant. Each round's random samples are drawn in advance,
    and the network always runs on the whole batch. An environment's action is therefore independent
    of the progress of the others. Rounds are recorded in order, once they are complete.
    """

    pool: WorkerEnvPool

    def _take_steps(self, stop_step: int, on_step: Callable[[], object]) -> None:
        pool, rounds = self.pool, self._plan_rounds(stop_step)
        queues = [
            collections.deque(x for x in rounds if worker < len(x.actions))
            for worker in range(len(pool.env_indices_by_worker))
        ]
        pool.needs_reset = True  # Stays set if the rounds are left incomplete.
        idle_workers = list(range(len(queues)))
        while rounds:
            self._start_steps(
                {worker: queues[worker][0] for worker in idle_workers if queues[worker]}
            )
            on_step()
            rows_by_worker, time_steps = pool.recv_from_workers()
            idle_workers = list(rows_by_worker)
            if time_steps:
                self._reset_exploration(time_steps)
            for worker, rows in rows_by_worker.items():
                current = queues[worker].popleft()
                current.waiting_count -= 1
                current.rows += rows
            while rounds and rounds[0].waiting_count == 0:
                done = rounds.popleft()
                self._record_step(unpack_rows(done.rows, pool.env_spec), done.actions, done.gaps)
        pool.needs_reset = False

    def _plan_rounds(self, stop_step: int) -> collections.deque[_Round]:
        rounds: collections.deque[_Round] = collections.deque()
        step, worker_count = self.pool.steps, len(self.pool.env_indices_by_worker)
        while step < stop_step:
            count = self._scheduler.begin_step(step)
            samples = self._exploration.draw_samples(count)
            actions, gaps = np.zeros(count, np.int64), np.zeros(count)
            rounds.append(_Round(step, samples, actions, gaps, min(count, worker_count)))
            step += count
        return rounds

    def _start_steps(self, round_by_worker: dict[int, _Round]) -> None:
        pool, worker_count = self.pool, len(self.pool.env_indices_by_worker)
        # The earliest round comes first, because the iteration waits for its slowest worker.
        for step, current in sorted({x.step: x for x in round_by_worker.values()}.items()):
            workers = [worker for worker, x in round_by_worker.items() if x is current]
            count = len(current.actions)
            envs = np.array([i for worker in workers for i in range(worker, count, worker_count)])
            q_values, masks = self._compute_q_values(count, step)[envs], pool.masks[envs]
            current.actions[envs] = actions = self._exploration.select_from_samples(
                q_values, masks, envs, step, current.samples[:, envs]
            )
            for worker in workers:
                pool.send_to_worker(worker, current.actions[worker::worker_count])
            current.gaps[envs] = self._compute_gaps(q_values, masks, actions, step)
