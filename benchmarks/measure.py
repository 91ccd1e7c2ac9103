"""Times one contender in this process. The arguments are VARIANT SECONDS WORKLOAD..."""

import importlib
import json
import sys
import time

from benchmarks.workloads import WARM_UP, WORKLOADS

MODULES = {"sb3": "sb3", "sbx": "sb3", "tianshou": "tianshou", "duel": "duel"}


def import_contender(variant: str):
    return importlib.import_module(f"benchmarks.contenders.{MODULES[variant.split('-')[0]]}")


def steps_per_second(train, unit: int, seconds: float) -> float:
    def rate(steps):
        start = time.perf_counter()
        train(steps)
        return steps / (time.perf_counter() - start)

    # Warm-up and compilation, then a growing probe that sizes the one timed call.
    train(WARM_UP + unit)
    steps = unit
    while steps < (estimate := rate(steps)) * 0.2:
        steps *= 2
    return rate(max(1, round(estimate * seconds / unit)) * unit)


if __name__ == "__main__":
    variant, seconds, *names = sys.argv[1:]
    rates = {}
    for name in names:
        workload = WORKLOADS[name]
        unit = max(workload.train_interval, 32 if variant == "sbx" else 256)
        train = import_contender(variant).create_trainer(workload, variant)
        rates[name] = steps_per_second(train, unit, float(seconds))
    print(json.dumps(rates))
