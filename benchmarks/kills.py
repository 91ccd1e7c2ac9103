"""Kills a run with SIGKILL at random moments, half of them during a save, and resumes it.

python -m benchmarks.kills
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from keras_duel import Agent

LOG_INTERVAL = 400
TRAIN = f"""
import sys
from keras_duel import Agent
agent = Agent("CartPole-v1", seed=0, prioritized=True, batch_size=16, learning_starts=100,
              log_interval={LOG_INTERVAL}, checkpoint_interval=int(sys.argv[3]),
              eval_interval=1_200, eval_episodes=1)
agent.fit(int(sys.argv[2]), run_dir=sys.argv[1])
"""


def start_training(run_dir: Path, total: int, checkpoint_interval: int) -> subprocess.Popen:
    """Returns the process once it has logged an epoch."""
    command = [sys.executable, "-c", TRAIN, run_dir, str(total), str(checkpoint_interval)]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    if not any("steps/s" in line for line in process.stdout):
        raise RuntimeError("The run ended before it logged an epoch.")
    return process


def kill_and_resume(run_dir: Path, kills: int, seed: int) -> int:
    """Raises if a kill loses or repeats anything. Returns how many landed during a save."""
    rng, staging = random.Random(seed), run_dir / "checkpoints" / ".draft"
    during_save = steps = 0
    for kill in range(kills):
        with start_training(run_dir, 10**7, 2 * LOG_INTERVAL) as process:
            time.sleep(rng.uniform(0, 0.6))
            if kill % 2 == 0:
                for expected_exists in False, True:
                    while staging.exists() != expected_exists and process.poll() is None:
                        time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.02))
            process.kill()
        during_save += staging.exists()
        agent = Agent.load(run_dir)
        assert agent.steps >= steps and agent.updates == max(agent.steps - 100, 0) // 4
        steps = agent.steps

    agent.fit(2 * LOG_INTERVAL, verbose=0)
    with (run_dir / "metrics.csv").open() as metrics, (run_dir / "episodes.csv").open() as episodes:
        rows, ends = (
            list(csv.DictReader(metrics)),
            [row["step"] for row in csv.DictReader(episodes)],
        )
    assert [int(row["step"]) for row in rows] == [
        *range(LOG_INTERVAL, agent.steps + 1, LOG_INTERVAL)
    ]
    assert len(set(ends)) == len(ends) == int(rows[-1]["episodes"])
    return during_save


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        count = kill_and_resume(Path(directory), kills=50, seed=1)
    print(f"The run resumed after each of 50 kills, {count} of them during a save.")
