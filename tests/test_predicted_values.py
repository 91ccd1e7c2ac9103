import math

import numpy as np
import pytest

from keras_duel import Agent, Config
from keras_duel.analysis.trajectories import Trajectory
from keras_duel.envs.pool import LIFE_LOST, STEP, TERMINATED, TRUNCATED
from tests.environments import ConstantEnv
from tests.support import create_small_agent


def test_discounted_return_uses_clipping_and_life_loss():
    events = [STEP, LIFE_LOST, STEP, TERMINATED]
    episode = Trajectory(0, values=[1, 2, 3, 4], rewards=[5, -1, 0, 7], events=events)
    assert episode.compute_value_sums(Config(gamma=0.5, clip_rewards=True)) == (
        10,
        0.5 - 1 + 0.5 + 1,
        4,
    )
    assert episode.compute_value_sums(Config(gamma=0.5)) == (10, 4.5 - 1 + 3.5 + 7, 4)


def test_steps_near_truncation_are_excluded():
    episode = Trajectory(0, list(range(1, 9)), [1.0] * 8, [STEP] * 7 + [TRUNCATED])
    # 0.5 ** 7 is the first power under 0.01.
    assert episode.compute_value_sums(Config(gamma=0.5)) == (1 + 2, 4 - 2**-7 - 2**-6, 2)


def test_evaluate_matches_reference_values():
    agent = create_small_agent("keras_duel/Corridor-v0", gamma=0.9)
    agent.model.advantage_head.bias.assign([9, 0, 0, 0, 0])
    evaluation = agent.evaluate(20)
    assert evaluation.lengths.tolist() == [9] * 20
    assert evaluation.predicted_value == pytest.approx(agent.q_values(np.arange(9))[:, 0].mean())
    assert evaluation.discounted_return == pytest.approx(np.mean(0.1 * 0.9 ** np.arange(9)))


def test_short_truncated_episodes_give_nan():
    evaluation = create_small_agent(ConstantEnv(), eval_max_steps=20).evaluate(1)
    assert math.isnan(evaluation.predicted_value)
    assert evaluation.to_json()["discounted_return"] is None


def test_fit_logs_predicted_value_and_discounted_return():
    agent = create_small_agent(eval_interval=400)
    logs = agent.fit(400, verbose=0).history
    evaluation = agent.evaluate(agent.config.eval_episodes)
    assert logs["eval_predicted_value"][-1] == evaluation.predicted_value
    assert logs["eval_discounted_return"][-1] == evaluation.discounted_return > 1


def test_atari_score_is_independent_of_pool_size():
    agent = Agent(
        "ALE/SpaceInvaders-v5",
        buffer_size=999,
        seed=0,
        head_type="scalar",
        eval_max_steps=400,
        eval_epsilon=0.05,
    )
    agent.model.advantage_head.bias.assign([0, 0, 0, 0, 9, 0])
    one, three = agent.evaluate(1), agent.evaluate(3)
    assert one.returns[0] == three.returns[0] >= 5
    assert 0 < one.discounted_return < one.returns[0] / 5
