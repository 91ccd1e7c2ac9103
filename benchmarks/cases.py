"""The environments of `benchmarks.defaults`, by group, each with its score of a policy."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.episodes import compute_total_return
from benchmarks.problems import PROBLEMS, Inventory
from benchmarks.problems.declarations import Cue, Gamble, History, transform_rewards
from benchmarks.problems.solver import score_agent

_PARALLEL_EPISODES = 100


class Case(NamedTuple):
    """`score` takes a function from a batch of observations to actions."""

    create_env: Callable[[], gym.Env]
    score: Callable[[Callable], float]
    total_steps: int = 100_000


def play_episodes(create_env, episode_count, act, gamma=1.0) -> float:
    """Returns the mean return, on the same episodes for every policy."""
    envs = [create_env() for _ in range(min(episode_count, _PARALLEL_EPISODES))]
    first_seeds = range(10**6, 10**6 + episode_count, len(envs))
    return sum(compute_total_return(envs, act, seed, gamma) for seed in first_seeds) / episode_count


def create_case(create_env, episode_count=100, total_steps=100_000, **reward_units) -> Case:
    """The policy trains in `reward_units`, and is scored in the original ones."""
    score = partial(play_episodes, create_env, episode_count)
    return Case(lambda: transform_rewards(create_env(), **reward_units), score, total_steps)


def create_inventory_case(**reward_units) -> Case:
    """Its score is the reward of a step."""
    return Case(
        lambda: transform_rewards(Inventory(), **reward_units),
        lambda act: score_agent(Inventory(), act) / Inventory.episode_length,
    )


def create_minigrid(name: str) -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


def create_minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 5_000)


def _create_cue_case(*arguments) -> Case:
    return create_case(partial(Cue, *arguments), total_steps=20_000)


_CARTPOLE = partial(gym.make, "CartPole-v1")
GROUPS = {
    "problems": {name: Case(x, partial(score_agent, x())) for name, x in PROBLEMS.items()},
    "inventory": {
        "Inventory x1": create_inventory_case(),
        "Inventory x1e3": create_inventory_case(scale=1e3),
        "Inventory x1e5": create_inventory_case(scale=1e5),
        "Inventory +100 x1e3": create_inventory_case(scale=1e3, offset=100),
    },
    "cartpole": {
        f"CartPole x{scale:g}": create_case(_CARTPOLE, scale=scale)
        for scale in (1e-6, 1e-4, 1e6, 1e9)
    },
    "quickstart": {"CartPole 30,000 steps": create_case(_CARTPOLE, total_steps=30_000)},
    "declarations": {
        "Cue 10,000 + 10": _create_cue_case(10_000, 10),
        "Cue 0 + 0.001": _create_cue_case(0, 0.001),
        "Cue 1.7e9 + 30 float64": _create_cue_case(1.7e9, 30, np.float64),
        "Cue 1.7e9 + 30 int64": _create_cue_case(1_700_000_000, 30, np.int64),
        "Gamble 32x32": create_case(partial(Gamble, (32, 32)), total_steps=20_000),
        "History 10,000": create_case(History, 1),
        "History 35,040 +1000": create_case(partial(History, 35_040), 1, offset=1_000),
    },
    "frozenlake": {"FrozenLake": create_case(partial(gym.make, "FrozenLake-v1"), 5_000)},
    "minigrid": {
        name: create_case(partial(create_minigrid, name), total_steps=steps)
        for name, steps in {"Empty-8x8": 50_000, "DoorKey-5x5": 200_000}.items()
    },
    "minatar": {
        game: create_case(partial(create_minatar, game), 30, total_steps=25_000)
        for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
