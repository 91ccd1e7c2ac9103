import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from keras_duel import Corridor

UP, DOWN, LEFT, RIGHT, NOOP = range(5)


def test_corridor_is_registered_with_70_states():
    env = gym.make("keras_duel/Corridor-v0", num_actions=20).unwrapped
    check_env(env)
    assert (env.observation_space.n, env.action_space.n) == (70, 20)
    assert (env.next_states[:, NOOP:] == np.arange(70)[:, None]).all()


@pytest.mark.parametrize(
    ("path", "reward"), [([UP] * 9, 0.1), ([UP] * 4 + [RIGHT] * 51 + [UP] * 5, 1.0)]
)
def test_both_terminal_states_are_reachable(path, reward):
    env = Corridor()
    env.reset()
    outcomes = [env.step(action)[1:3] for action in [LEFT, DOWN, *path]]
    assert outcomes == [(0, False)] * (len(path) + 1) + [(reward, True)]


def test_optimal_q_values_match_hand_computation():
    assert Corridor().q_values(0.99)[0] == pytest.approx([0.99**59, *[0.99**60] * 4])
    assert Corridor().q_values(0.9)[0, UP] == pytest.approx(0.1 * 0.9**8)


def test_q_values_match_monte_carlo_returns():
    env, rng, returns = Corridor(), np.random.default_rng(0), []
    chances = env.policy(0.9, 0.5).cumsum(axis=1)
    for _ in range(2_000):
        env.reset()
        action, steps = UP, 0
        while not (outcome := env.step(action))[2]:
            action, steps = chances[outcome[0]].searchsorted(rng.random()), steps + 1
        returns.append(0.9**steps * outcome[1])
    assert np.mean(returns) == pytest.approx(env.q_values(0.9, 0.5)[0, UP], rel=0.04)
