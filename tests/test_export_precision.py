"""Exports of policies whose values or observations are far from unit scale."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

import keras_duel as kd
from keras_duel.deployment.input_dtypes import narrow_inputs
from keras_duel.deployment.verification import Reference, compare_outputs
from keras_duel.inference.litert import LiteRTRunner

VECTOR, ACTIONS = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(3)
SMALL = {"hidden_units": (32,), "stream_units": 32, "batch_size": 32, "learning_rate": 0.01}
SMALL["conservative"] = False  # A few conservative updates would only imitate the random logs.


@pytest.mark.parametrize("quantize", [None, "float16", "int8"])
def test_forbidden_action_loses_to_lowest_q_values(tmp_path, quantize):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(3)])
    model.layers[1].bias.assign([0.0, -1e5, -np.finfo("f4").max])
    options = {"observation_space": VECTOR, "action_space": ACTIONS, "masked": True}
    options["calibration"] = np.eye(12, 4) if quantize == "int8" else None
    path = kd.export(model, tmp_path / "a.tflite", quantize=quantize, **options).path
    masks = np.array([[0, 1, 1], [0, 0, 1], [1, 1, 1]], bool)
    outputs = LiteRTRunner(path)({"observation": np.eye(3, 4, dtype="f4"), "action_mask": masks})
    assert outputs["action"].tolist() == [1, 2, 0]


@pytest.mark.parametrize(("observation_scale", "reward_scale"), [(1e-6, 1e9), (1e9, 1e-6)])
def test_quantized_exports_keep_extreme_scales(tmp_path, observation_scale, reward_scale):
    """The best action is the index of the largest of three elements, which have a large offset."""
    rng, agent = np.random.default_rng(0), kd.Agent.from_spaces(VECTOR, ACTIONS, seed=0, **SMALL)
    noise, actions = rng.normal(size=(1_000, 4)), rng.integers(3, size=1_000)
    states, ended = np.float32((noise + 5_000) * observation_scale), np.ones(1_000, bool)
    agent.observe(
        states, actions, reward_scale * noise[range(1_000), actions], states, ended, ~ended
    )
    agent.update(64)
    expected = agent.act(states)
    assert np.mean(expected == noise[:, :3].argmax(axis=1)) > 0.8
    for quantize, tolerance, agreement in ("float16", 0.005, 0.995), ("int8", 0.1, 0.97):
        policy = kd.load_policy(agent.export(tmp_path / "a.tflite", quantize=quantize).path)
        errors = np.abs(policy.q_values(states) - agent.q_values(states)) / reward_scale
        assert np.quantile(errors, 0.99) < tolerance
        assert np.mean(policy.act(states) == expected) > agreement


def test_float16_keeps_kernels_outside_its_range_in_float32(tmp_path):
    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    for layer, scale in zip(layers, (1e-9, 1e9), strict=True):
        layer.kernel.assign(layer.kernel * scale)
    options = {"observation_space": VECTOR, "action_space": ACTIONS, "quantize": "float16"}
    policy = kd.load_policy(kd.export(model, tmp_path / "a.tflite", **options).path)
    states = np.eye(4, dtype="f4") * 1e9
    np.testing.assert_allclose(policy.q_values(states), model(states), atol=1e4)


def test_verification_rejects_wrong_actions_that_an_offset_hides():
    scores, q_values = np.eye(3, dtype="f4"), np.full((3, 3), 1e9, "f4")
    reference = Reference(q_values, scores, 1.0)
    assert compare_outputs(q_values, np.arange(3), reference, None, "int8") == (0, 1)
    with pytest.raises(kd.ExportMismatchError, match="actions differ.*quantize='int8'"):
        compare_outputs(q_values, np.zeros(3, int), reference, None, "int8")
    with pytest.raises(kd.ExportMismatchError, match="forbidden"):
        compare_outputs(q_values, np.arange(3), reference, scores == 0, None)


@pytest.mark.parametrize(
    ("reward_offset", "first_score", "mask", "expected_dtype"),
    [
        (1e12, -9, [1, 1, 1], "float64"),  # Float32 Q-values are all equal.
        (0, 9, [0, 1, 1], "float64"),  # A forbidden action is the best with either dtype.
        (0, -9, [1, 1, 0], "float32"),  # Rounding changes only the rank of a forbidden action.
    ],
)
def test_float64_is_narrowed_by_normalised_masked_actions(
    reward_offset, first_score, mask, expected_dtype
):
    """Action 2 beats action 1 only at 1.7e9 + 30, which float32 rounds to 1.7e9."""
    space, torso = spaces.Box(-np.inf, np.inf, (1,), "f8"), keras.layers.Identity()
    model = kd.QModel(3, torso, stream_units=1)
    state = kd.Agent.from_spaces(space, ACTIONS, masked=True, model=model)._state
    model.encoder.parts[0].origin.assign(np.array([1.7e9]))
    model.encoder.parts[0].deviation.assign([30.0])
    model.q_hidden.set_weights([np.ones((1, 1)), np.zeros(1)])
    model.q_head.set_weights([np.array([[0, 0, 1]]), np.array([first_score, 0.5, 0])])
    model.value_scale.reward_offset.assign(reward_offset)
    model.value_scale.horizon_bias.assign(1.0)
    arrays, masks = [np.array([[1.7e9 + 30]])], np.array([mask], bool)
    narrowed = narrow_inputs(state.q_network, state.env_spec, arrays, masks)
    assert narrowed.observations.leaves[0].dtype == expected_dtype
