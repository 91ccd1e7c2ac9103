"""The number of environments, the exploration and n-step returns suit the episodes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.problems.declarations import History
from keras_duel import Agent
from tests.support import create_small_agent, read_column, train_small_agent


def test_long_episodes_finish_within_the_budget(tmp_path):
    agent = create_small_agent(lambda: History(300), total_steps=2_000, eval_interval=0)
    agent.fit(run_dir=tmp_path, verbose=0)
    assert agent.steps == 2_000
    assert read_column(tmp_path / "episodes.csv", "episode_length") == [300] * 5
    assert set(read_column(tmp_path / "episodes.csv", "env")) == {0, 1}


def test_short_episodes_use_every_environment(tmp_path):
    create_small_agent(lambda: History(10), eval_interval=0).fit(run_dir=tmp_path, verbose=0)
    assert set(read_column(tmp_path / "episodes.csv", "env")) == set(range(20))


def test_exploration_lasts_through_the_first_episode():
    def compute_final_epsilon(**changes):
        arguments = {"total_steps": 4_000, "exploration_steps": None} | changes
        agent = create_small_agent(lambda: History(1_000), **arguments)
        return agent.fit(1_300, verbose=0).history["epsilon"][-1]

    assert compute_final_epsilon() == pytest.approx(1 - 0.98 * 1_200 / 2_000)
    assert compute_final_epsilon(exploration_steps=800) == pytest.approx(0.02)


def test_extended_run_keeps_its_exploration_steps(tmp_path):
    for total_steps in 500, 1_000:
        arguments = {"seed": 0, "batch_size": 16, "stream_units": 16, "learning_starts": 100}
        agent = Agent("CartPole-v1", total_steps=total_steps, **arguments)
        agent.fit(run_dir=tmp_path, verbose=0)
        assert (agent.steps, agent.config.exploration_steps) == (total_steps, 100)


class Ledge(gym.Env):
    """Action 0 walks on, and pays 1 at the third step. Action 1 falls off, which costs 1."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._position = 0
        return 0, {}

    def step(self, action):
        self._position += 1
        is_across = self._position == 3
        return self._position, -1 if action else is_across, bool(action) or is_across, False, {}


@pytest.mark.parametrize(("is_corrected", "expected"), [(True, 1), (False, -0.5)])
def test_n_step_returns_give_the_greedy_policy_values(is_corrected, expected):
    """Under random actions, walking on at the start is worth 1/4 - 3/4."""
    agent = train_small_agent(
        Ledge,
        **{"n_step_correction": is_corrected, "gamma": 1.0, "total_steps": 6_000},
        **{"exploration_final_eps": 1.0, "exploration_hold": 1, "learning_rate": 0.01},
    )
    np.testing.assert_allclose(agent.q_values(0), [expected, -1], atol=0.1)
