import gymnasium as gym
import imageio.v2 as imageio
import keras
import numpy as np
import pytest
from gymnasium import spaces

import keras_duel as kd
from keras_duel.analysis import video
from keras_duel.analysis.saliency_frames import SaliencyFrames
from keras_duel.learners.input_statistics import fit_statistics
from tests.support import create_small_agent


def compute_stream_output(model, obs, of, best):
    value, advantage = map(np.asarray, model.streams(obs))
    if model.aggregation == "max":
        advantage = advantage - advantage.mean(axis=1, keepdims=True)
    return value[:, 0] if of == "value" else advantage[np.arange(len(best)), best]


def compute_finite_differences(model, obs, of, indices, step, wrap=lambda x: x):
    """Central differences for some elements of each observation of a batch."""
    best = np.argmax(model(wrap(obs)), axis=1)
    slopes = []
    for index in indices:
        up, down = obs.copy(), obs.copy()
        up[:, *index] += step
        down[:, *index] -= step
        rise = compute_stream_output(model, wrap(up), of, best) - compute_stream_output(
            model, wrap(down), of, best
        )
        slopes.append(np.abs(rise) / (2 * step))
    return np.transpose(slopes)


def assert_mostly_close(actual, expected):
    """A difference that straddles a ReLU's kink is off, so a tenth of them may be."""
    assert expected.max() > 0
    assert np.isclose(actual, expected, rtol=0.02, atol=0.01 * expected.max()).mean() >= 0.9


@pytest.mark.parametrize("of", ["value", "advantage"])
@pytest.mark.parametrize("aggregation", ["mean", "max", "naive"])
def test_vector_saliency_matches_finite_differences(of, aggregation):
    model = kd.DuelingQModel(4, stream_units=16, aggregation=aggregation, seed=0)
    obs = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    expected = compute_finite_differences(model, obs, of, [(0,), (1,), (2,)], 2e-3)
    actual = kd.saliency(model, obs, of)
    assert_mostly_close(actual, expected)
    np.testing.assert_allclose(
        kd.saliency(model, obs[3], of), actual[3], rtol=1e-4, atol=1e-7, strict=True
    )


@pytest.mark.parametrize("of", ["value", "advantage"])
@pytest.mark.parametrize("bare", [False, True])
def test_uint8_saliency_matches_finite_differences(of, bare):
    model = kd.DuelingQModel(3, stream_units=16, seed=0)
    if not bare:
        space = spaces.Box(0, 255, (4, 40, 40), np.uint8)
        model = kd.Agent.from_spaces(space, spaces.Discrete(3), buffer_size=99, seed=0).model
    rng = np.random.default_rng(0)
    obs = rng.integers(1, 255, (4, 4, 40, 40), np.uint8)
    indices = [tuple(index) for index in rng.integers(0, (4, 40, 40), (12, 3))]
    expected = compute_finite_differences(model, obs, of, indices, 1)
    actual = kd.saliency(model, obs, of)
    assert actual.shape == obs.shape and actual.dtype == np.float32
    assert_mostly_close(np.transpose([actual[:, *index] for index in indices]), expected)


def test_dict_saliency_preserves_structure():
    space = spaces.Dict(
        action_mask=spaces.MultiBinary(3),
        gear=spaces.Discrete(4, start=1),
        sensors=spaces.Tuple([spaces.Box(0, 1_000, (2,)), spaces.Discrete(2)]),
    )
    model = kd.Agent.from_spaces(space, spaces.Discrete(3), seed=0).model
    readings = np.random.default_rng(0).uniform(0, 1_000, (20, 2)).astype("float32")

    def wrap(x):
        ones = np.ones(len(x), int)
        return {"action_mask": np.ones((len(x), 3)), "gear": 2 * ones, "sensors": (x, ones)}

    for part in filter(lambda x: x.feature.statistics, model.encoder.parts):
        fit_statistics(part, part.feature.extract(wrap(readings)))
    actual = kd.saliency(model, wrap(readings))
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_equal(a.shape, b.shape), actual, wrap(readings)
    )
    assert not actual["action_mask"].any() and actual["gear"].all()
    expected = compute_finite_differences(model, readings, "value", [(0,), (1,)], 0.5, wrap)
    assert_mostly_close(actual["sensors"][0], expected)


def test_advantage_saliency_respects_action_mask():
    model = kd.DuelingQModel(2, keras.layers.Identity(), stream_units=2, aggregation="naive")
    model(obs := np.float32([[5, 1]]))
    model.advantage_hidden.set_weights([np.eye(2), np.zeros(2)])
    model.advantage_head.set_weights([np.diag([2, -3]), np.zeros(2)])
    assert kd.saliency(model, obs, "advantage").tolist() == [[2, 0]]
    assert kd.saliency(model, obs, "advantage", action_mask=[0, 1]).tolist() == [[0, 3]]


def test_invalid_arguments_raise():
    model = create_small_agent().model
    with pytest.raises(ValueError, match='"value" or "advantage"'):
        kd.saliency(model, np.zeros(4), of="q")
    with pytest.raises(ValueError, match=r"shape \(4,\).*\(5,\)"):
        kd.saliency(model, np.zeros(5))
    with pytest.raises(TypeError, match="dueling=True"):
        kd.saliency(create_small_agent(dueling=False).model, np.zeros(4))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4", "PongNoFrameskip-v4"])
def test_recording_contains_saliency_overlay(env_id, tmp_path):
    agent = create_small_agent(env_id)
    env: gym.Env = agent.make_env(render_mode="rgb_array")
    draw = SaliencyFrames(agent.model, env)
    assert video.record_episode(env, agent.act, tmp_path / "play.mp4", 0, 5, draw).length == 5
    frames = np.array(imageio.mimread(tmp_path / "play.mp4"), int)
    red = (frames[..., 0] > 200) & (frames[..., 1] < 100)
    assert len(frames) == 6 and frames.shape[2] > 2 * frames.shape[1] and red.any()
