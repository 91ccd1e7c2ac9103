import json

import gymnasium as gym
import numpy as np
import pytest

from keras_duel import Agent, Config
from keras_duel.config.presets import PRESETS
from keras_duel.envs.atari import FRAME, AtariGame
from keras_duel.envs.vector_pool import VectorEnvPool

TINY = {"buffer_size": 2_000, "num_envs": 2, "seed": 0}


class ThreeLivesEnv(gym.Env):
    observation_space, action_space = FRAME, gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.lives = 3
        return FRAME.low, {"lives": 3}

    def step(self, action):
        self.lives -= 1
        return FRAME.low, 10.0 * (3 - self.lives), self.lives == 0, False, {"lives": self.lives}


def test_rewards_are_clipped_for_learning_but_not_in_scores():
    env = gym.vector.SyncVectorEnv([ThreeLivesEnv], autoreset_mode="SameStep")
    agent = Agent(env, clip_rewards=True, buffer_size=100)
    collector, storage = agent._runtime.collector, agent._state.replay.storage
    collector.pool = VectorEnvPool(env, agent._state.env_spec, track_lives=True)
    collector.collect(3, lambda: None)
    collector.flush()
    _, rewards, discounts, _ = storage.compute_nstep_return(
        np.flatnonzero(storage.valid_mask), 1, 1
    )
    assert rewards.tolist() == [1, 1, 1] and not discounts.any()
    assert [(e.episode_return, e.episode_length) for e in collector.unlogged_episodes] == [(60, 3)]


def test_life_loss_is_terminal_without_ending_the_game(tmp_path):
    agent = Agent(
        "ALE/SpaceInvaders-v5", **TINY | {"num_envs": 1, "learning_starts": 1_200}, eval_interval=0
    )
    agent.fit(1_200, run_dir=tmp_path, verbose=0)
    _, _, score, length, _ = (tmp_path / "episodes.csv").read_text().splitlines()[1].split(",")
    storage, first_game = agent._state.replay.storage, slice(2, 3 + int(length))
    assert storage.terminal[first_game].sum() == 3 and storage.rewards.max() == 1
    assert float(score) >= 5 * storage.rewards[first_game].sum() > 0
    protocol = json.loads((tmp_path / "run.json").read_text())["env"]["protocol"]
    assert protocol["repeat_action_probability"] == 0.25 and protocol["noop_max"] == 30


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_frame_skip_is_four_and_make_env_matches_training_pool(env_id):
    agent = Agent(env_id, **TINY, noop_max=0, sticky_actions=0.0)
    pool, single = agent._runtime.collector.pool, agent.make_env()
    pool.reset(0)
    expected, info = single.reset(seed=0)
    assert expected.shape == (4, 84, 84) and not expected[:3].any()
    for step in range(60):
        np.testing.assert_array_equal(pool.observations[0][0], expected)
        pool.send(np.array([step % 6, 0]))
        pool.recv()
        expected, *_, last_info = single.step(step % 6)
    assert last_info["episode_frame_number"] - info["episode_frame_number"] == 240


def test_stack_is_encoded_as_changes_and_the_last_frame():
    frames = np.broadcast_to(np.uint8([0, 51, 51, 255])[:, None, None], (1, 4, 84, 84))
    encoder = Agent("ALE/Pong-v5", **TINY).model.encoder
    encoder.parts[0].mean.assign(np.full((84, 84, 1), 0.5))
    np.testing.assert_allclose(encoder(frames)[0, 9, 9], [3.2, 0, 12.8, 0.5], atol=1e-5)


def test_frame_limit_truncates_episode():
    agent = Agent("ALE/Pong-v5", **TINY, noop_max=0, env_kwargs={"max_num_frames_per_episode": 200})
    evaluation = agent.evaluate(2)
    assert evaluation.lengths.tolist() == [50, 50] and evaluation.truncated == 2
    agent.fit(120, verbose=0)
    assert agent._state.progress.episodes == 2 and not agent._state.replay.storage.terminal.any()


@pytest.mark.parametrize(
    ("env_id", "settings", "expected"),
    [
        ("ALE/Pong-v5", {}, 0.25),
        ("PongNoFrameskip-v4", {}, 0),
        ("PongNoFrameskip-v4", {"sticky_actions": 0.1}, 0.1),
        ("ALE/Pong-v5", PRESETS["dqn-2015"], 0),
    ],
)
def test_sticky_actions_default_to_env_id(env_id, settings, expected):
    assert (
        AtariGame.from_spec(gym.spec(env_id), Config(**settings)).repeat_action_probability
        == expected
    )


def test_evaluate_stops_idle_policy_at_eval_max_steps():
    agent = Agent(
        "BreakoutNoFrameskip-v4", **TINY, head_type="scalar", eval_epsilon=0.0, eval_max_steps=300
    )
    agent.model.advantage_head.bias.assign([100, 0, 0, 0])
    evaluation = agent.evaluate(2)
    assert (evaluation.truncated, evaluation.mean, evaluation.lengths.tolist()) == (2, 0, [300] * 2)


@pytest.mark.parametrize(
    ("name", "parameters", "double", "interval", "rate"),
    [
        ("dqn-2015", 1_687_206, False, 10_000, 2.5e-4),
        ("double-2016", 1_687_206, True, 30_000, 2.5e-4),
        ("dueling-2016", 3_293_863, True, 30_000, 2e-4),
        ("prioritized-dueling-2016", 3_293_863, True, 30_000, 6.25e-5),
    ],
)
def test_paper_presets_train(name, parameters, double, interval, rate):
    agent = Agent.from_preset(name, "ALE/Pong-v5", buffer_size=500, learning_starts=40, seed=0)
    logs = agent.fit(56, verbose=0).history
    optimizer = agent._state.optimizer.keras_optimizer
    assert (agent.model.count_params(), agent.updates) == (parameters, 4)
    assert (agent.config.double, agent.config.target_update_interval) == (double, interval)
    assert (optimizer.centered, optimizer.rho, optimizer.epsilon) == (True, 0.95, 0.01 / 1024)
    assert logs["learning_rate"] == [pytest.approx(rate)] and 0 < logs["loss"][0] < 1


@pytest.mark.parametrize("preset", [None, "atari"])
def test_script_continues_its_run_after_the_preset_has_changed(preset, tmp_path, monkeypatch):
    settings = {"num_envs": 2, "buffer_size": 100, "eval_interval": 0, "seed": 0}
    earlier = {"head_type": "scalar", "image_torso": "compact", "random_shift_pixels": 0}
    earlier |= {"stream_layer_norm": False}
    with monkeypatch.context() as patch:
        patch.setitem(PRESETS, "atari", PRESETS["atari"] | earlier)
        first = Agent("ALE/Pong-v5", preset, **settings)
        first.fit(20, run_dir=tmp_path, verbose=0)
    second = Agent("ALE/Pong-v5", preset, **settings)
    assert second.config.head_type == "categorical"
    second.fit(40, run_dir=tmp_path, verbose=0)
    assert (second.steps, second.config) == (40, first.config)
    frames = np.ones((4, 84, 84), np.uint8)
    np.testing.assert_array_equal(second.q_values(frames), first.q_values(frames))


def test_own_scalar_loss_keeps_the_scalar_head():
    assert Agent("ALE/Pong-v5", huber_delta=2.0, buffer_size=400).config.head_type == "scalar"
