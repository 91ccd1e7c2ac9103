"""Loads a policy in this fresh process, and prints the cost of its first and later actions.

The arguments are VARIANT POLICY OBSERVATION.npy SPAWN_TIME, the last from `time.monotonic`.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np


def measure_microseconds(call, seconds: float = 0.7) -> float:
    """The median time of a call."""
    call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def load_action_fn(variant: str, path: str, observation: np.ndarray):
    if variant.startswith("duel"):
        import keras_duel

        policy = keras_duel.load_policy(path, num_threads=2 if variant == "duel-2-threads" else 1)
        return lambda: policy.act(observation)
    import torch
    from stable_baselines3 import DQN

    if variant == "sb3-1-thread":
        torch.set_num_threads(1)
    model = DQN.load(path)
    return lambda: model.predict(observation, deterministic=True)


if __name__ == "__main__":
    variant, path, observation_path, spawn_time = sys.argv[1:]
    (act := load_action_fn(variant, path, np.load(observation_path)))()
    seconds = time.monotonic() - float(spawn_time)
    # `ru_maxrss` would include the memory of the parent process.
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    costs = {"seconds": seconds, "mib": peak_kib / 1024, "latency": measure_microseconds(act)}
    print(json.dumps(costs))
