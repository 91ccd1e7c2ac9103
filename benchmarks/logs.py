"""Logs of three qualities on four problems, from rules that need no training."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.cases import Case, create_case
from benchmarks.problems import PROBLEMS
from benchmarks.problems.solver import score_agent, solve_problem

ROW_COUNT = 50_000
COLUMNS = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
TASKS: dict[str, Case] = {
    "Inventory": Case(x := PROBLEMS["Inventory"], partial(score_agent, x())),
    "CartPole": create_case(partial(gym.make, "CartPole-v1")),
    "LunarLander": create_case(partial(gym.make, "LunarLander-v3")),
    "Autoscaling": Case(x := PROBLEMS["Autoscaling"], partial(score_agent, x())),
}

type Rule = Callable[[gym.Env, np.ndarray, np.random.Generator], int]


@cache
def _solve(name: str) -> dict[str, np.ndarray]:
    return solve_problem(PROBLEMS[name]())


def _follow_table(label: str, env, observation, rng) -> int:
    table = _solve(type(env).__name__)[label]
    return table.ravel()[np.ravel_multi_index(env._state, table.shape, mode="clip")]


def _order_up_to_34(noise: int, env, observation, rng) -> int:
    return np.clip(34 - observation.sum() + rng.integers(-noise, noise + 1), 0, 12)


def _balance_pole(env, observation, rng) -> int:
    return observation @ [0.1, 0.3, 3, 1] > 0


def _land(env, observation, rng) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(env, observation)


#: A rule, and the probability of a random action instead.
LOGGERS: dict[str, tuple[Rule, float]] = {
    "Inventory random": (partial(_follow_table, "best"), 1.0),
    "Inventory middling": (partial(_order_up_to_34, 1), 0.0),
    "Inventory near-best": (partial(_follow_table, "best"), 0.05),
    "CartPole random": (_balance_pole, 1.0),
    "CartPole middling": (_balance_pole, 0.5),
    "CartPole near-best": (_balance_pole, 0.05),
    "LunarLander random": (_land, 1.0),
    "LunarLander middling": (_land, 0.3),
    "LunarLander near-best": (_land, 0.05),
    "Autoscaling random": (partial(_follow_table, "best"), 1.0),
    "Autoscaling middling": (partial(_follow_table, "myopic"), 0.2),
    "Autoscaling near-best": (partial(_follow_table, "best"), 0.05),
    "Inventory noisy": (partial(_order_up_to_34, 6), 0.0),
}


def get_task(name: str) -> Case:
    return TASKS[name.split()[0]]


def generate_logs(name: str, seed: int, row_count: int = ROW_COUNT) -> dict[str, np.ndarray]:
    """Returns the arguments of `Agent.observe`. The last row counts as truncated."""
    (rule, epsilon), env = LOGGERS[name], get_task(name).create_env()
    rng, rows = np.random.default_rng(seed), []
    observation, _ = env.reset(seed=seed)
    for index in range(row_count):
        is_random = rng.random() < epsilon
        action = int(rng.integers(env.action_space.n) if is_random else rule(env, observation, rng))
        next_observation, reward, terminated, truncated, _ = env.step(action)
        truncated = (truncated or index == row_count - 1) and not terminated
        rows.append((observation, action, float(reward), next_observation, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else next_observation
    return dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True))


def write_logs(name: str, seed: int, directory: Path) -> Path:
    """Returns the path of the logs, which are generated only once."""
    if not (path := directory / f"{name}-{seed}.npz").exists():
        directory.mkdir(parents=True, exist_ok=True)
        np.savez(path, **generate_logs(name, seed))
    return path
