"""The default settings learn problems with discrete, tuple and mixed observations."""

import numpy as np
import pytest

import keras_duel as kd
from tests.environments import ImageAndVectorEnv


@pytest.mark.parametrize(
    ("env", "settings", "episodes", "minimum"),
    [
        # The best policies score 7.9 and -0.04; random ones about -200 and -0.4.
        ("Taxi-v4", {"total_steps": 40_000}, 100, 5),
        ("Blackjack-v1", {"total_steps": 15_000}, 3_000, -0.1),
        (
            ImageAndVectorEnv,
            {"total_steps": 5_000, "batch_size": 32, "exploration_steps": 2_000},
            100,
            0.98,
        ),
    ],
)
def test_defaults_learn_reload_and_act(tmp_path, env, settings, episodes, minimum):
    kd.Agent(env, seed=0, eval_interval=0, **settings).fit(run_dir=tmp_path, verbose=0)
    agent = kd.Agent.load(tmp_path, env=None if isinstance(env, str) else env)
    assert agent.evaluate(episodes).mean >= minimum
    eval_env = agent.make_env()
    observation, info = eval_env.reset(seed=0)
    assert eval_env.action_space.contains(
        agent.act(observation, action_mask=info.get("action_mask"))
    )


def test_defaults_learn_frozen_lake(tmp_path):
    """The best policy scores 0.74 and a random one 0.01. Some seeds settle on one of about 0.57."""
    scores = []
    for seed in 0, 1:
        agent = kd.Agent("FrozenLake-v1", seed=seed, total_steps=40_000)
        agent.fit(verbose=0)
        agent.save(tmp_path / str(seed))
        scores.append(kd.Agent.load(tmp_path / str(seed)).evaluate(300).mean)
    assert np.mean(scores) >= 0.6 and agent.act(0) in range(4)
