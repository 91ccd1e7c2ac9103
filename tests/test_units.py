"""The result does not depend on the units, offsets or dtypes in which a problem is declared."""

import json

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import keras_duel as kd
from benchmarks.problems import Inventory
from benchmarks.problems.declarations import Cue, Gamble, scale_observations, transform_rewards
from tests.support import create_small_agent, train_small_agent

FAST = {"total_steps": 3_000, "batch_size": 16, "learning_rate": 0.01, "gamma": 0.5}


class ActionRecorder(gym.ActionWrapper):
    def __init__(self, env, actions):
        super().__init__(env)
        self._actions = actions

    def action(self, action):
        self._actions.append(int(action))
        return action


def record_run(create_env, **changes):
    actions = []
    agent = train_small_agent(lambda: ActionRecorder(create_env(), actions), **changes)
    return actions, agent


@pytest.mark.parametrize(
    "create_env",
    [lambda: gym.make("CartPole-v1"), Inventory, lambda: Cue(0, 3, onset=150, length=200)],
    ids=["terminating", "continuing", "late reward and cue"],
)
@settings(max_examples=3, deadline=None, derandomize=True, phases=[Phase.generate])
@given(exponents=st.lists(st.integers(-30, 30).filter(bool), min_size=5, max_size=5))
def test_powers_of_two_give_identical_actions(create_env, exponents):
    reward_scale, *scales = 2.0 ** np.array(exponents)
    scales = scales[: create_env().observation_space.shape[0]]
    expected, agent = record_run(create_env, total_steps=2_400)
    actions, scaled = record_run(
        lambda: transform_rewards(scale_observations(create_env(), scales), reward_scale),
        total_steps=2_400,
    )
    assert actions == expected
    observation, _ = create_env().reset(seed=0)
    q_values = scaled.q_values(observation * np.float32(scales))
    np.testing.assert_allclose(q_values, agent.q_values(observation) * reward_scale, rtol=1e-5)


def test_metrics_are_in_reward_units():
    logs = [
        create_small_agent(lambda x=x: transform_rewards(Inventory(), x)).fit(verbose=0).history
        for x in (1, 1024)
    ]
    for name, power in {"mean_q": 1, "td_error": 1, "loss": 2, "grad_norm": 0}.items():
        assert logs[1][name][-1] == pytest.approx(logs[0][name][-1] * 1024**power, rel=1e-5)


class Countdown(gym.Env):
    """Terminates after 4 steps. The action that matches the parity of the time pays 1 more."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return np.float32([0]), {}

    def step(self, action):
        self._time += 1
        return np.float32([self._time]), action != self._time % 2, self._time == 4, False, {}


@pytest.mark.parametrize("offset", [0, -1e3, 1e9])
def test_offset_with_fixed_episode_length_keeps_policy_and_values(offset, tmp_path):
    agent = train_small_agent(lambda: transform_rewards(Countdown(), offset=offset), **FAST)
    times = np.float32([[0], [1], [2], [3]])
    assert agent.act(times).tolist() == [0, 1, 0, 1]
    expected = (offset + 1) * np.array([1.875, 1.75, 1.5, 1])
    np.testing.assert_allclose(agent.q_values(times).max(axis=1), expected, rtol=0.02)
    np.testing.assert_allclose(agent.model(times), agent.q_values(times), rtol=1e-5, atol=1e-5)
    if offset == 1e9:  # Float32 Q-values cannot tell these actions apart.
        agent.export(tmp_path / "policy.tflite")
        score = kd.evaluate_export(tmp_path / "policy.tflite", 1, env=Countdown).mean
        assert score == 4


def test_offset_that_changes_the_best_policy_is_kept():
    """Action 1 ends the episode. It is best only while a step costs something."""

    class Exit(Countdown):
        def step(self, action):
            return np.float32([0]), self.np_random.random(), action, False, {}

    for offset, expected in (-10, 1), (10, 0):
        agent = train_small_agent(lambda x=offset: transform_rewards(Exit(), offset=x), **FAST)
        assert agent.act([0]) == expected


def create_loop_agent(**changes):
    arguments = {"seed": 0, "batch_size": 16, "stream_units": 16, "learning_starts": 0}
    return kd.Agent.from_spaces(spaces.Box(0, 4, (1,)), spaces.Discrete(2), **arguments | changes)


def observe_loops(agent, states, rewards, terminated=False):
    states, flags = np.float32(states)[:, None], np.zeros(len(states), bool)
    agent.observe(states, np.arange(len(states)) % 2, rewards, states, flags | terminated, ~flags)


def test_new_reward_scale_preserves_q_values():
    agent, rng = create_loop_agent(learning_rate=1e-12), np.random.default_rng(0)
    observe_loops(agent, rng.random(1_000), rng.random(1_000))
    agent.update(256)
    scale, before = float(agent.model.value_scale.scale), agent.q_values([[0], [0.5]])
    observe_loops(agent, 100 * rng.random(1_000), 1_000 * rng.random(1_000))
    agent.update(256)
    assert float(agent.model.value_scale.scale) > 100 * scale
    np.testing.assert_allclose(agent.q_values([[0], [0.5]]), before, rtol=1e-5)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_input_statistics_follow_the_data_unless_torso_is_frozen(is_frozen):
    agent, rng = create_loop_agent(buffer_size=2_000), np.random.default_rng(0)
    observe_loops(agent, rng.normal(0, 1, 1_000), rng.random(1_000))
    agent.update(1)
    agent.model.torso.trainable = not is_frozen
    observe_loops(agent, states := rng.normal(3, 4, 1_000), rng.random(1_000))
    agent.update(3_072)
    encoded = np.asarray(agent.model.encoder(np.float32(states)[:, None]))
    assert (abs(np.median(encoded)) < 0.7) == (encoded.std() < 1.8) == (not is_frozen)


def test_model_pretrained_by_keras_keeps_its_q_values():
    agent = create_small_agent(learning_rate=1e-12, total_steps=1_300)
    states = np.random.default_rng(0).normal(size=(64, 4)).astype("f4")
    agent.model.compile("adam", "mse")
    agent.model.fit(states, states[:, 2:], verbose=0)
    before = agent.q_values(states)
    agent.fit(verbose=0)
    np.testing.assert_allclose(agent.q_values(states), before, atol=1e-5)


@pytest.mark.parametrize(
    ("base", "signal", "dtype"),
    [
        (10_000, 10, "f4"),
        (0, 0.001, "f4"),
        (1.7e9, 30, "f8"),
        (1_700_000_000, 30, "i4"),
        (1_700_000_000_000_000_000, 1, "i8"),
    ],
)
def test_cue_that_appears_after_the_warm_up_is_learned(base, signal, dtype):
    agent = train_small_agent(
        lambda: Cue(base, signal, dtype), num_envs=20, exploration_steps=2_500, **FAST
    )
    assert agent.evaluate(2).mean == 40


def test_export_takes_float64_only_where_its_actions_need_it(tmp_path):
    def create_env(base=1.7e9):
        return Cue(base, 30, "f8", onset=0, length=10)

    agent = train_small_agent(create_env, **FAST)
    agent.export(tmp_path / "wide")
    assert kd.evaluate_export(tmp_path / "wide", 2, env=create_env).mean == 10
    with pytest.raises(ValueError, match="rounding observation to float32"):
        agent.export(tmp_path / "wide.tflite")
    assert kd.saliency(agent.model, np.array([1.7e9]), of="advantage") > 0

    train_small_agent(lambda: create_env(1e3), **FAST).export(path := tmp_path / "narrow.tflite")
    manifest = json.loads((tmp_path / "narrow.tflite.json").read_text())
    assert manifest["inputs"]["observation"]["dtype"] == "float32"
    assert kd.evaluate_export(path, 2, env=lambda: create_env(1e3)).mean == 10


def test_declared_bounds_and_dtype_of_a_grid_do_not_matter():
    codes = np.random.default_rng(0).integers(0, 4, (200, 7, 7, 3))
    encoded = []
    for high, dtype in (10, "u1"), (255, "u1"), (1e6, "f4"):
        space = spaces.Box(0, high, (7, 7, 3), dtype)
        agent = kd.Agent.from_spaces(space, spaces.Discrete(2), seed=0, batch_size=4)
        grids, flags = codes.astype(dtype), np.ones(200, bool)
        agent.observe(grids, flags * 1, flags * 1, grids, flags, flags)
        agent._runtime.learner.begin_group(0)
        encoded.append(np.asarray(agent.model.encoder(grids)))
    np.testing.assert_allclose(encoded[0], encoded[1], atol=1e-5)
    np.testing.assert_allclose(encoded[0], encoded[2], atol=1e-5)
    assert 0.5 < encoded[0].std() < 1.5


def test_outlier_does_not_hide_an_element():
    agent, rng = create_loop_agent(), np.random.default_rng(0)
    observe_loops(
        agent, np.where(rng.random(1_000) < 0.02, 1e9, rng.normal(size=1_000)), np.ones(1_000)
    )
    agent.update(1)
    assert np.ptp(agent.model.encoder(np.float32([[-1], [1]]))) == pytest.approx(2, rel=0.2)


def test_only_atari_games_get_the_atari_preset():
    table = kd.Agent(lambda: Gamble((32, 32))).config
    assert (table.random_shift_pixels, table.prioritized, table.normalize_rewards) == (
        0,
        False,
        True,
    )
    game = kd.Agent(lambda: gym.make("ALE/Pong-v5"), buffer_size=200).config
    assert (game.random_shift_pixels, game.prioritized, game.normalize_rewards) == (1, True, False)


def test_rare_large_loss_counts_in_full():
    """One of the 500 pulls of action 1 loses 2,000, so its mean is -3.002."""
    agent = create_loop_agent(total_steps=40_000, batch_size=128)
    rewards = np.arange(1_000) % 2.0
    rewards[1] = -2_000
    observe_loops(agent, np.zeros(1_000), rewards, terminated=True)
    agent.update(10_240)
    np.testing.assert_allclose(agent.q_values([0]), [0, -3.002], atol=1)


def test_saved_model_file_keeps_statistics(tmp_path):
    def create_env():
        space = spaces.Box(0, np.inf, (4,), np.float64)
        env = TransformObservation(Inventory(), lambda x: x.astype("f8") + 1e12, space)
        return transform_rewards(env, 1e5, 100)

    agent, states = train_small_agent(create_env), 1e12 + np.eye(4)
    agent.model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(states), agent.q_values(states), rtol=1e-6)
    assert len(np.unique(loaded(states), axis=0)) == 4
