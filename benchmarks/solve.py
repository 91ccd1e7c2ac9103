"""Trains one contender on one control task, in this process, and prints JSON.

The arguments are VARIANT TASK SEED SECONDS SETTINGS. The clock runs from the making of the agent,
compilation included, and stands still while a policy is checked.
"""

import json
import sys
import time

import gymnasium as gym

from benchmarks.control_tasks import TASKS
from benchmarks.episodes import compute_total_return

EPISODES, SCREENING_EPISODES = 100, 10


class PolicyEvaluator:
    """Scores every library's greedy policy in the same way, on the same episodes."""

    def __init__(self, name: str, seconds: float) -> None:
        self.task, self.limit = TASKS[name], seconds
        self.envs = [gym.make(name) for _ in range(EPISODES)]
        self.reached: dict[str, float] = {}
        self.curve: list[tuple[float, float]] = []
        self.started = time.perf_counter()

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def score(self, act, episodes: int, first_seed: int) -> float:
        return compute_total_return(self.envs[:episodes], act, first_seed) / episodes

    def check(self, act, step: int) -> bool:
        """Plays 10 episodes, and 100 more if those pass. Returns whether to go on checking."""
        now = self.seconds()
        self.curve.append((now, score := self.score(act, SCREENING_EPISODES, 10**6)))
        if score >= self.task.score and self.score(act, EPISODES, 2 * 10**6) >= self.task.score:
            self.reached = {"seconds": now, "step": step}
        self.started += self.seconds() - now
        return not self.reached and now < self.limit


def run_keras_duel(name: str, seed: int, seconds: float, settings: dict) -> dict:
    from keras_duel import Agent

    evaluator = PolicyEvaluator(name, seconds)
    agent = Agent(name, **{"seed": seed, "total_steps": evaluator.task.steps} | settings)
    checking = True
    while checking and (left := agent.config.total_steps - agent.steps) > 0:
        agent.fit(min(evaluator.task.interval, left), verbose=0)
        checking = evaluator.check(agent.act, agent.steps)
    agent.fit(verbose=0)
    whole_run = evaluator.seconds()
    final = evaluator.score(agent.act, EPISODES, 3 * 10**6)
    return evaluator.reached | {"final": final, "whole_run": whole_run, "curve": evaluator.curve}


def run_peer(variant: str, name: str, seed: int, seconds: float) -> dict:
    import sbx
    import stable_baselines3

    evaluator = PolicyEvaluator(name, seconds)
    algorithm = sbx.DQN if variant == "sbx" else stable_baselines3.DQN
    network = {"net_arch": [256, 256]}
    model = algorithm("MlpPolicy", name, policy_kwargs=network, seed=seed, **evaluator.task.zoo)

    def act(observations):
        return model.predict(observations, deterministic=True)[0]

    def should_continue(*_):
        step = model.num_timesteps
        return step % evaluator.task.interval != 0 or evaluator.check(act, step)

    model.learn(evaluator.task.zoo_steps, callback=should_continue, log_interval=None)
    return evaluator.reached | {"whole_run": evaluator.seconds(), "curve": evaluator.curve}


if __name__ == "__main__":
    variant, name, seed, seconds, settings = sys.argv[1:]
    if variant == "duel":
        result = run_keras_duel(name, int(seed), float(seconds), json.loads(settings))
    else:
        result = run_peer(variant, name, int(seed), float(seconds))
    print(json.dumps(result))
