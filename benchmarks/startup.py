"""Start-up costs, as medians of five new processes.

python -m benchmarks.startup
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

TWO_AGENTS = """
import time
from keras_duel import Agent
for seed in 0, 1:
    start = time.perf_counter()
    agent = Agent("CartPole-v1", seed=seed)
    agent.fit(2_000, verbose=0)
    agent.evaluate(3)
    print(time.perf_counter() - start)
"""


def run_timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, result.stdout


def measure_once() -> dict[str, float]:
    first, second = map(float, run_timed(sys.executable, "-c", TWO_AGENTS)[1].split())
    command = Path(sys.executable).with_name("keras-duel")
    return {
        "import keras": run_timed(sys.executable, "-c", "import keras")[0],
        "keras-duel train --help": run_timed(command, "train", "--help")[0],
        "first agent": first,
        "second agent": second,
    }


if __name__ == "__main__":
    samples = [measure_once() for _ in range(5)]
    for name in samples[0]:
        print(f"{name}: {statistics.median(sample[name] for sample in samples):.2f} s")
