"""The `atari` workload on a full replay of a million steps. Needs 9 GiB of memory, 21 of disk.

python -m benchmarks.long_run

Measures memory, saving and loading, the cost of priorities, and speed over a long run with
default checkpoints. Each stage has its own process, so that its peak memory is its own.
"""

import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import keras
import psutil
import tyro

from benchmarks.contenders import duel
from benchmarks.workloads import MAIN
from keras_duel import Agent
from keras_duel.agent import fit_loop
from keras_duel.replay.factory import estimate_replay_bytes

SIZE = 1_000_000
REPLAYS = {
    "uniform": {"prioritized": False, "n_steps": 1},
    "proportional": {"prioritized": True, "n_steps": 3},
    "rank": {"prioritized": True, "prioritization": "rank", "n_steps": 3},
}


def get_resident_gib() -> float:
    return psutil.Process().memory_info().rss / 2**30


def get_peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_seconds(call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def fill_and_save(directory: Path) -> dict:
    """Plays 10,000 steps and stores them a hundred times, which is quicker than playing all."""
    settings = {"buffer_size": SIZE, "learning_starts": SIZE, "eval_interval": 0}
    agent = duel.build(MAIN["atari"], "duel-dueling", **settings, log_interval=1_024)
    state, played = agent._state, []
    add = state.replay.add
    state.replay.add = played.append
    agent.fit(SIZE // 100, verbose=0)
    for rows in played * 100:
        add(rows)
    state.progress.steps = SIZE
    before = get_resident_gib()
    seconds = measure_seconds(lambda: agent.save(directory))
    return {"resident GiB": before, "peak GiB with a save": get_peak_gib(), "save s": seconds}


def load_and_compare_replays(directory: Path, rounds: int = 5) -> dict:
    """The three agents share one storage, so that they can take turns."""
    agents = {"uniform": Agent.load(directory)}
    result = {"resident GiB": get_resident_gib(), "peak GiB with a load": get_peak_gib()}
    storage = agents["uniform"]._state.replay.storage
    for name in "proportional", "rank":
        agents[name] = agent = Agent.load(directory, replay=False, **REPLAYS[name])
        state = agent._state
        state.replay.storage = state.replay.sampler.storage = storage
        state.replay.sampler.rebuild_priorities()
        state.progress.first_update_step = SIZE
    rates = {name: [] for name in agents}
    for _ in range(rounds + 1):
        for name, agent in agents.items():
            rates[name].append(
                1_024 / measure_seconds(lambda agent=agent: agent.fit(1_024, verbose=0))
            )
    size = estimate_replay_bytes(agents["rank"].config, state.env_spec) / 2**30
    speeds = {f"{name} steps/s": statistics.median(r[1:]) for name, r in rates.items()}
    return result | {"replay GiB with priorities": size} | speeds


def keep_training(directory: Path, minutes: int) -> dict:
    agent = Agent.load(directory / "full", **REPLAYS["rank"])
    agent.fit(1_024, verbose=0)
    epochs, saves, save = [], [], fit_loop.save_agent
    fit_loop.save_agent = lambda *args, **kwargs: saves.append(
        measure_seconds(lambda: save(*args, **kwargs))
    )

    def record_epoch(epoch, logs):
        epochs.append(
            (time.perf_counter(), logs["steps_per_second"], logs["step"], get_resident_gib())
        )
        agent.model.stop_training = epochs[-1][0] - epochs[0][0] > 60 * minutes

    callback = keras.callbacks.LambdaCallback(on_epoch_end=record_epoch)
    agent.fit(10**9, run_dir=directory / "run", callbacks=[callback], verbose=0)
    by_minute = [[e for e in epochs if (e[0] - epochs[0][0]) // 60 == m] for m in range(minutes)]
    return {
        "steps/s by minute": [round(statistics.median(e[1] for e in m)) for m in by_minute],
        "resident MB by minute": [
            round(1_074 * statistics.median(e[3] for e in m)) for m in by_minute
        ],
        "steps": epochs[-1][2] - epochs[0][2],
        "seconds of each save, the first and the last included": saves,
    }


def main(minutes: int = 20) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for stage, *arguments in (
            (fill_and_save, directory / "full"),
            (load_and_compare_replays, directory / "full"),
            (keep_training, directory, minutes),
        ):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                result = process.submit(stage, *arguments).result()
            print(stage.__name__, json.dumps(result), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
