"""A run that cannot learn says why, once."""

import warnings

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from benchmarks.problems import Inventory
from benchmarks.problems.declarations import (
    Cue,
    Gamble,
    History,
    scale_observations,
    transform_rewards,
)
from keras_duel import DuelingQModel, LearningWarning
from tests.support import create_small_agent


def collect_warnings(env, **changes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent = create_small_agent(env, **changes)
        for steps in 400, None, 400:
            agent.fit(steps, verbose=0)
    return [str(x.message) for x in caught if x.category is LearningWarning]


@pytest.mark.parametrize(
    ("env", "changes", "expected"),
    [
        (lambda: transform_rewards(Inventory(), 0), {}, "rewards was 0"),
        ("MountainCar-v0", {}, "was -1, and no episode terminated"),
        (lambda: scale_observations(Inventory(), 0), {}, "observations was the same"),
        (Inventory, {"exploration_steps": 3_000}, "epsilon=0.71"),
        (lambda: History(100), {"num_envs": 20}, "No episode ended"),
        (
            lambda: TimeLimit(gym.make("CartPole-v1"), 5),
            {"gamma": 1.0, "target_update_interval": 8, "learning_rate": 0.05},
            "Set gamma below 1",
        ),
    ],
)
def test_cause_is_reported_once(env, changes, expected):
    (message,) = collect_warnings(env, **changes)
    assert expected in message


def test_dead_network_is_reported():
    torso = keras.layers.Dense(4, "relu", bias_initializer=keras.initializers.Constant(-100))
    (message,) = collect_warnings(Inventory, model=DuelingQModel(13, torso))
    assert "Q is the same in every state" in message


@pytest.mark.parametrize(
    "env", ["CartPole-v1", Inventory, lambda: Gamble((3,)), lambda: Cue(1.7e9, 1, np.float64)]
)
def test_healthy_run_has_no_warning(env):
    assert collect_warnings(env) == []
