import itertools

import numpy as np
import pytest

from keras_duel import Config
from keras_duel.actors.ez_greedy import EZGreedy
from tests.environments import ConstantEnv
from tests.support import create_small_agent

GREEDY = 0


def sample_actions(epsilon, max_duration, steps=3_000, size=50, actions=1_000, masks=None):
    rates = {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}
    config = Config(learning_starts=0, num_envs=size, exploration_hold=max_duration, **rates)
    (strategy := EZGreedy(config)).initialize(size, actions, np.random.default_rng(0))
    q_values, all_allowed = np.zeros((size, 1)), np.ones((size, actions), bool)
    return np.array(
        [
            strategy.select_actions(
                q_values, all_allowed if masks is None else masks[t], np.arange(size), t
            )
            for t in range(steps)
        ]
    )


@pytest.mark.parametrize("max_duration", [1, 100])
@pytest.mark.parametrize("epsilon", [0, 0.1, 0.5, 1])
def test_epsilon_equals_fraction_of_random_steps(epsilon, max_duration):
    assert np.mean(sample_actions(epsilon, max_duration) != GREEDY) == pytest.approx(
        epsilon, rel=0.08
    )


def test_repeat_duration_follows_inverse_square_law():
    runs = [len(list(run)) for env in sample_actions(1, 3).T for _, run in itertools.groupby(env)]
    assert np.bincount(runs)[1:4] / len(runs) == pytest.approx(np.array([36, 9, 4]) / 49, abs=0.01)


def test_repeat_ends_when_action_is_masked():
    masks = np.random.default_rng(0).random((200, 50, 4)) < 0.6
    masks[..., 0] = True
    actions = sample_actions(1, 100, steps=200, actions=4, masks=masks)
    assert np.take_along_axis(masks, actions[..., None], axis=2).all() and actions.min() == 0


def test_repeat_ends_at_episode_end():
    agent = create_small_agent(ConstantEnv(length=1), learning_starts=2_000, exploration_hold=100)
    agent.fit(900, verbose=0)
    storage = agent._state.replay.storage
    actions = storage.compute_nstep_return(np.flatnonzero(storage.valid_mask), 1, 1.0)[0]
    chance = 1 / agent._state.env_spec.actions.num_actions
    assert np.mean(actions[1:] == actions[:-1]) == pytest.approx(chance, abs=0.06)
