import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from keras_duel import CompactTorso, DuelingAggregation, DuelingQModel, NatureTorso, QModel
from tests.environments import ContextualBanditEnv
from tests.support import create_small_agent, run_python

VALUE = np.float32([[1], [10]])
ADVANTAGE = np.float32([[1, 2, 3], [0, 0, 30]])
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(8, 5)).astype("float32")
FRAMES = RNG.integers(256, size=(2, 4, 84, 84), dtype=np.uint8)


@pytest.mark.parametrize("value", [VALUE, VALUE[:, 0]])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("mean", [[0, 1, 2], [0, 0, 30]]),
        ("max", [[-1, 0, 1], [-20, -20, 10]]),
        ("naive", [[2, 3, 4], [10, 10, 40]]),
    ],
)
def test_aggregation_matches_hand_computation(mode, expected, value):
    np.testing.assert_allclose(DuelingAggregation(mode)([value, ADVANTAGE]), expected, atol=1e-6)


@pytest.mark.parametrize("head_type", ["scalar", "quantile"])
def test_stream_layer_norm_keeps_negative_units_active(head_type, tmp_path):
    """Hidden values of -9, -9, -5 and -5 become -1, -1, 1 and 1, and their ReLUs sum to 2."""
    for is_normalized, expected in (False, 0), (True, 2):
        model = QModel(1, stream_units=4, stream_layer_norm=is_normalized, head_type=head_type)
        model(VECTORS)
        model.q_hidden.set_weights([0 * model.q_hidden.kernel, np.array([-9, -9, -5, -5])])
        model.q_head.set_weights([0 * model.q_head.kernel + 1, 0 * model.q_head.bias])
        model.save(tmp_path / "model.keras")
        for copy in model, keras.saving.load_model(tmp_path / "model.keras"):
            np.testing.assert_allclose(copy(VECTORS), np.full((8, 1), expected), 1e-5)


def test_rank_one_value_broadcasts_over_actions():
    q_values = DuelingAggregation()([np.float32([1, 10]), np.zeros((2, 2), "float32")])
    np.testing.assert_array_equal(q_values, [[1, 1], [10, 10]])


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="mean, max, naive.*'avg'"):
        DuelingAggregation("avg")
    with pytest.raises(ValueError, match="value .batch, 1. and then advantages"):
        DuelingAggregation()([ADVANTAGE, VALUE])
    with pytest.raises(ValueError, match="num_actions.*0"):
        DuelingQModel(0)


@pytest.mark.parametrize("mode", ["mean", "max", "naive"])
def test_streams_sum_to_q(mode):
    model = DuelingQModel(3, aggregation=mode)
    value, advantage = model.streams(VECTORS)
    assert value.shape == (8, 1)
    np.testing.assert_allclose(value + advantage, model(VECTORS), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "parameters"),
    [
        (lambda: DuelingQModel(6), 3_293_863),
        (lambda: QModel(6), 1_687_206),
        (lambda: QModel(6, NatureTorso(), stream_units=1024), 3_296_422),
    ],
)
def test_parameter_counts_and_initialization_match_papers(make, parameters):
    model = make()
    model(FRAMES)
    assert model.count_params() == parameters
    for kernel, bias in zip(model.weights[::2], model.weights[1::2], strict=True):
        limit = np.prod(kernel.shape[:-1]) ** -0.5
        assert 0.95 * limit < np.abs(kernel).max() <= limit * 1.001
        assert 0 < np.abs(bias).max() <= limit * 1.001


def test_gradient_scale_applies_only_to_torso():
    def gradients(**options):
        model = DuelingQModel(3, seed=0, **options)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(VECTORS) ** 2)
        return tape.gradient(loss, [model.torso.weights[0], model.value_hidden.kernel])

    scaled, plain = gradients(), gradients(torso_gradient_scale=1.0)
    np.testing.assert_allclose(scaled[0], plain[0] / np.sqrt(2), atol=1e-6)
    np.testing.assert_array_equal(scaled[1], plain[1])


def test_functional_model_supports_summary_and_fit(capsys):
    inputs = keras.Input((5,))
    inner = DuelingQModel(3, seed=0)
    model = keras.Model(inputs, inner(inputs))
    model.compile("adam", "mse")
    losses = model.fit(VECTORS, VECTORS[:, :3], epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    inner.summary()
    summary = capsys.readouterr().out
    assert "advantage" in summary and "(None, 3)" in summary and "unbuilt" not in summary


def test_mixed_precision_keeps_q_and_weights_in_float32():
    mixed, plain = DuelingQModel(6, seed=0, dtype="mixed_bfloat16"), DuelingQModel(6, seed=0)
    q_values = mixed(FRAMES)
    assert q_values.dtype == "float32" and mixed.value_hidden.compute_dtype == "bfloat16"
    assert {weight.dtype for weight in mixed.weights} == {"float32"}
    np.testing.assert_allclose(q_values, plain(FRAMES), atol=5e-3)


RELOAD = """
import sys, numpy as np, keras, keras_duel
assert keras.backend.backend() == sys.argv[2]
data = np.load(sys.argv[1] + "/data.npz")
cases = {"frames": data["frames"], "nested": {"a": data["a"], "b": data["frames"]}}
for name, inputs in cases.items():
    model = keras.saving.load_model(f"{sys.argv[1]}/{name}.keras")
    np.testing.assert_allclose(model(inputs), data["q_" + name], atol=1e-5)
model = keras_duel.DuelingQModel(5, seed=0)
model.compile("adam", "mse")
losses = model.fit(data["a"], data["a"], epochs=20, verbose=0).history["loss"]
print(losses[-1] < losses[0] / 2)
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_model_reloads_and_trains_in_new_process(tmp_path, backend):
    torso = keras.Sequential([keras.layers.Conv2D(4, 8, 8), keras.layers.BatchNormalization()])
    models = {"frames": DuelingQModel(3, torso, aggregation="max"), "nested": QModel(2)}
    inputs = {"frames": FRAMES, "nested": {"a": VECTORS[:2], "b": FRAMES}}
    expected = {f"q_{name}": model(inputs[name]) for name, model in models.items()}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
    np.savez(tmp_path / "data.npz", frames=FRAMES, a=VECTORS[:2], **expected)
    assert run_python(RELOAD, tmp_path, backend, KERAS_BACKEND=backend).strip() == "True"


@pytest.mark.parametrize(
    ("shape", "expected_shape"),
    [
        ((4, 84, 84), (84, 84, 4)),
        ((84, 84, 4), (84, 84, 4)),
        ((84, 84), (84, 84, 1)),
        ((210, 160, 3), (210, 160, 3)),
        ((3, 48, 64), (48, 64, 3)),
        ((10, 10), (10, 10, 1)),
        ((10, 10, 16), (10, 10, 16)),
        ((2, 40, 40, 3), (40, 40, 6)),
    ],
)
@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_encoder_outputs_channels_last_unit_range(shape, expected_shape, high, dtype):
    env = ContextualBanditEnv(spaces.Box(0, high, shape, dtype))
    white = np.full((1, *shape), high, dtype)
    bare, owned = (DuelingQModel(3, keras.layers.GlobalMaxPooling2D()) for _ in range(2))
    bare(white)
    create_small_agent(env, model=owned, buffer_size=100)
    for model in bare, owned:
        np.testing.assert_allclose(model.encoder(white), np.ones((1, *expected_shape)), rtol=1e-6)


def test_clone_model_preserves_encoding():
    model = create_small_agent(ContextualBanditEnv(spaces.Discrete(5, start=2))).model
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone(np.arange(2, 7)), model(np.arange(2, 7)))


def test_channel_order_does_not_change_q():
    first, last = DuelingQModel(3, seed=1), DuelingQModel(3, seed=1)
    np.testing.assert_allclose(first(FRAMES), last(FRAMES.transpose(0, 2, 3, 1)), atol=1e-6)


@pytest.mark.parametrize(
    "size", [(84, 84), (210, 160), (64, 64), (33, 47), (31, 31), (10, 10), (7, 90)]
)
def test_compact_torso_covers_every_pixel(size):
    model = DuelingQModel(3, CompactTorso(seed=0), seed=0)
    images = tf.constant(RNG.normal(size=(4, *size, 1)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(images)
        total = tf.reduce_sum(model(images))
    assert np.abs(tape.gradient(total, images)).sum(axis=0).min() > 0
