"""A score is of the user's own environment, over whole episodes."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import keras_duel as kd
from keras_duel.studies.statistics import Estimate
from tests.environments import ConstantEnv, ScriptedEnv
from tests.support import ROOT, create_small_agent, read_column, train_small_agent


def make_cartpole():
    return gym.make("CartPole-v1")


@pytest.mark.parametrize(
    "create_env",
    [
        lambda: "CartPole-v1",
        lambda: make_cartpole,
        make_cartpole,
        *(
            lambda mode=mode: SyncVectorEnv([make_cartpole] * 3, autoreset_mode=mode)
            for mode in AutoresetMode
        ),
        lambda: AsyncVectorEnv([make_cartpole] * 2),
    ],
)
def test_evaluate_equals_plain_gymnasium_loop(create_env):
    agent = train_small_agent(source := create_env(), steps=400)
    evaluation, env, expected = agent.evaluate(7, seed=5), make_cartpole(), []
    for seed in evaluation.seeds:
        observation, total, is_done = env.reset(seed=seed)[0], 0, False
        while not is_done:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, is_done = total + reward, terminated or truncated
        expected.append(total)
    assert evaluation.returns.tolist() == expected and len(set(expected)) > 1
    getattr(source, "close", str)()


class ClockEnv(ConstantEnv):
    """Reads its reward through a closure over itself, which a copy would leave on the original."""

    def __init__(self):
        super().__init__(10)
        self.read_clock = lambda: self.time

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.read_clock(), *rest


class PricedEnv(ConstantEnv, gym.utils.EzPickle):
    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        ConstantEnv.__init__(self, 2)
        self.prices = np.zeros(1)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.prices.sum(), *rest


def test_instance_is_scored_as_it_is():
    assert create_small_agent(ClockEnv()).evaluate(1).mean == 55
    agent = create_small_agent(env := PricedEnv())
    env.prices = np.array([1, 2])
    assert agent.evaluate(1).mean == 6


def test_vector_env_is_scored_after_set_attr():
    agent = create_small_agent(envs := SyncVectorEnv([PricedEnv] * 2))
    envs.set_attr("prices", [np.array([4])] * 2)
    assert agent.evaluate(2).mean == agent.evaluate(2, env=envs).mean == 8


def test_factory_is_called_anew_for_each_evaluation():
    settings = {"length": 2}
    agent = create_small_agent(lambda: ConstantEnv(**settings))
    assert agent.evaluate(1).mean == 2
    settings["length"] = 3
    assert agent.evaluate(1).mean == 3


def test_periodic_evaluation_borrows_instance_between_episodes(tmp_path):
    create_small_agent(ScriptedEnv(150), eval_interval=200, eval_episodes=1).fit(
        750, run_dir=tmp_path, verbose=0
    )
    assert read_column(tmp_path / "episodes.csv", "step") == [150, 300, 450, 600, 750]
    steps, scores = (read_column(tmp_path / "metrics.csv", x) for x in ("step", "eval_return"))
    assert np.compress(np.isfinite(scores), steps).tolist() == [300, 450, 600]


def test_make_env_lends_instance_and_truncates_training_episode():
    agent = train_small_agent(env := ScriptedEnv(50), steps=3)
    with agent.make_env() as borrowed:
        assert borrowed.unwrapped is env
        borrowed.reset()
        borrowed.step(0)
    agent.fit(2, verbose=0)
    assert env.time == 2


def test_time_limit_is_that_of_the_environment():
    agent = create_small_agent(gym.make_vec("MountainCar-v0", 2, max_episode_steps=700))
    assert agent.evaluate(2).lengths.tolist() == [700, 700]


class YearEnv(ConstantEnv):
    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation, reward - 50_000 * terminated, terminated, *rest


def test_long_episode_is_scored_to_its_end():
    assert create_small_agent(YearEnv(35_040)).evaluate(1).mean == -14_960


def test_play_reports_whole_episode_or_says_that_it_is_unfinished(command, monkeypatch):
    create_small_agent("keras_duel/Corridor-v0", env_kwargs={"max_episode_steps": 1_100}).save(
        "run"
    )
    monkeypatch.setattr("keras_duel.analysis.video.MAX_GIF_FRAMES", 1_000)
    monkeypatch.setattr(kd.Agent, "act", lambda *_, **__: 4)
    monkeypatch.setattr(kd.Corridor, "render", lambda self: np.zeros((2, 2, 3), np.uint8))
    assert "in 1,100 steps; the file shows the first 1,000" in command("play run")
    assert "in 5 steps of an unfinished episode" in command("play run --max-steps 5")


def test_small_scores_keep_their_digits():
    assert str(Estimate(0.002, 0.0015, 0.0025)) == "0.002 (0.0015 to 0.0025)"
    env = gym.wrappers.TransformReward(ConstantEnv(2), lambda reward: reward / 1_000)
    assert "mean return 0.002 " in str(create_small_agent(env).evaluate(1))


def test_damaged_export_is_not_scored(tmp_path):
    source = ROOT / "tests" / "fixtures" / "076ba15"
    content = bytearray((source / "policy.tflite").read_bytes())
    weights = kd.Agent.load(source / "vector_run").model.advantage_hidden.kernel.numpy().T.tobytes()
    start = content.index(weights)
    content[start : start + len(weights)] = bytes(len(weights))
    (tmp_path / "policy.tflite").write_bytes(content)
    (source / "policy.tflite.json").copy_into(tmp_path)
    with pytest.raises(ValueError, match="checksum"):
        kd.evaluate_export(tmp_path / "policy.tflite")


@pytest.mark.parametrize("name", ["act", "q_values", "evaluate", "export"])
def test_diverged_agent_names_non_finite_weights(tmp_path, name):
    agent = create_small_agent()
    agent.model.value_head.bias.assign([np.nan])
    argument = {"evaluate": 1, "export": tmp_path / "export"}.get(name, np.zeros(4))
    with pytest.raises(kd.DivergedError, match="non-finite weights: .*value/bias"):
        getattr(agent, name)(argument)


class ReportingEnv(ConstantEnv):
    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"stock": {"level": self.time}, "note": "text", "grid": np.ones(2)}
        return *outcome, info | ({"is_success": np.True_} if outcome[2] else {})


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_info_numbers_reach_evaluation_and_metrics(tmp_path, mode):
    env = (
        SyncVectorEnv([lambda: ReportingEnv(5)] * 2, autoreset_mode=mode)
        if mode
        else lambda: ReportingEnv(5)
    )
    agent = create_small_agent(env, learning_starts=900, eval_interval=200, num_envs=2)
    history = agent.fit(200, run_dir=tmp_path, verbose=0).history
    expected = {
        "info_stock.level": [3],
        "info_is_success": [1],
        "final_info_stock.level": [5],
        "final_info_is_success": [1],
    }
    assert {k: x for k, x in history.items() if "info" in k} == expected | {
        f"eval_{k}": x for k, x in expected.items()
    }
    assert read_column(tmp_path / "metrics.csv", "final_info_stock.level") == [5]
    evaluation = json.loads(json.dumps(agent.evaluate(3).to_json()))
    assert (
        evaluation["info"]["stock.level"] == [3] * 3
        and evaluation["final_info"]["stock.level"] == [5] * 3
    )
