"""Times inference on plain DQN networks, in this process, saves them, and prints JSON.

The arguments are VARIANT OUTPUT_DIRECTORY WORKLOAD...
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.first_action import measure_microseconds
from benchmarks.measure import import_contender
from benchmarks.workloads import WARM_UP, WORKLOADS


def _steps_per_second(evaluate) -> float:
    evaluate()
    start = time.perf_counter()
    return sum(evaluate()) / (time.perf_counter() - start)


def main(variant: str, output_directory: Path, name: str) -> dict:
    workload = WORKLOADS[name]
    agent = import_contender(variant).build(workload, variant)
    episodes = 8 if workload.atari else 100
    if variant.startswith("duel"):
        agent.fit(WARM_UP + 512, verbose=0)
        agent.save(output_directory / name)
        space, act = agent.make_env().observation_space, agent.act

        def evaluate():
            return agent.evaluate(episodes).lengths
    else:
        from stable_baselines3.common.evaluation import evaluate_policy

        agent.learn(WARM_UP + 512)
        agent.save(output_directory / f"{name}.zip")
        space = agent.observation_space

        def act(observation):
            return agent.predict(observation, deterministic=True)

        def evaluate():
            options = {"return_episode_rewards": True, "warn": False}
            return evaluate_policy(agent, agent.get_env(), episodes, **options)[1]

    batch = np.stack([space.sample() for _ in range(1_024)])
    np.save(output_directory / f"{name}.npy", batch[0])
    return {
        "act_1": measure_microseconds(lambda: act(batch[0])),
        "act_1024": measure_microseconds(lambda: act(batch)),
        "evaluate": _steps_per_second(evaluate),
    }


if __name__ == "__main__":
    variant, directory, *names = sys.argv[1:]
    print(json.dumps({name: main(variant, Path(directory), name) for name in names}))
