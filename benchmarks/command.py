"""Wall time of `keras-duel train` on a terminal, without evaluations, beside a silent `fit`.

python -m benchmarks.command [ROUNDS]
"""

import contextlib
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 100_000
API = f"import keras_duel; keras_duel.Agent('CartPole-v1', seed=0).fit({STEPS}, verbose=0)"
FLAGS = f"train CartPole-v1 --seed 0 --total-steps {STEPS} --episodes 0 --eval-interval 0"
COMMANDS = {
    "API": [sys.executable, "-c", API],
    "command": [Path(sys.executable).with_name("keras-duel"), *FLAGS.split()],
}


def measure_on_terminal(command: list) -> float:
    reader, terminal = pty.openpty()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.Popen(command, stdout=terminal, stderr=terminal, cwd=directory)
        os.close(terminal)
        with contextlib.suppress(OSError):  # How Linux says that the terminal has closed.
            while os.read(reader, 65_536):
                pass
        if process.wait():
            raise RuntimeError(f"{command} failed.")
    os.close(reader)
    return time.perf_counter() - start


if __name__ == "__main__":
    rounds = [
        {name: measure_on_terminal(c) for name, c in COMMANDS.items()}
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)
    ]
    for name in COMMANDS:
        times = [round(one[name], 1) for one in rounds]
        print(f"{name}: median {statistics.median(times)} s of {times}")
