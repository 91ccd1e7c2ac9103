"""Keras habits take effect, or are rejected before training."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_duel import Agent, DuelingQModel, MLPTorso
from keras_duel.actors.policy import Policy
from tests.support import create_small_agent, read_column, train_small_agent

RNG = np.random.default_rng(0)


def test_freezing_works_at_any_time_and_survives_loading(tmp_path):
    def is_torso_trained(agent):
        torso, head = agent.model.torso.get_weights()[0], agent.model.value_head.get_weights()[0]
        agent.fit(200, verbose=0)
        assert not np.array_equal(head, agent.model.value_head.kernel)
        return not np.array_equal(torso, agent.model.torso.get_weights()[0])

    agent = train_small_agent(steps=200)
    agent.model.torso.trainable = False
    assert not is_torso_trained(agent)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert not is_torso_trained(loaded)
    loaded.model.torso.trainable = True
    assert is_torso_trained(loaded)
    loaded.model.trainable = False
    with pytest.raises(ValueError, match="Every weight of the model is frozen"):
        loaded.fit(200, verbose=0)


def test_agent_on_another_agents_frozen_torso_reloads(tmp_path):
    (torso := create_small_agent().model.torso).trainable = False
    agent = train_small_agent(steps=200, model=DuelingQModel(2, torso, stream_units=16))
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert len(loaded.model.trainable_weights) == 8
    np.testing.assert_array_equal(loaded.q_values(np.ones(4)), agent.q_values(np.ones(4)))


@pytest.mark.parametrize(
    ("create_optimizer", "message"),
    [
        (lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()), "Loss scaling"),
        (lambda: keras.optimizers.SGD(loss_scale_factor=8.0), "Loss scaling"),
        (lambda: keras.optimizers.Adam(use_ema=True), "use_ema"),
        (lambda: keras.optimizers.Adam(lambda: 0.1), "LearningRateSchedule"),
        (
            lambda: keras.optimizers.MultiOptimizer(
                keras.optimizers.OptimizerMap(keras.optimizers.SGD())
            ),
            "single optimizer",
        ),
    ],
)
def test_ineffective_optimizer_options_are_rejected(create_optimizer, message):
    with pytest.raises(ValueError, match=message):
        create_small_agent(optimizer=create_optimizer())


def test_load_keeps_weight_decay_exclusions(tmp_path):
    """With zero gradients, only weight decay can change a weight."""
    (optimizer := keras.optimizers.SGD(0.1, weight_decay=1.0)).exclude_from_weight_decay(
        var_names=["bias"]
    )
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, bias_initializer="ones")])
    agent = create_small_agent(model=model, optimizer=optimizer, conservative=False)
    agent.observe(np.zeros(4), 0, 1.0, np.zeros(4), True, False)
    agent.save(tmp_path)
    (loaded := Agent.load(tmp_path)).update()
    kernel, bias = loaded.model.get_weights()
    assert bias.tolist() == [1, 1]
    np.testing.assert_allclose(kernel, 0.9 * model.get_weights()[0], rtol=1e-5)


def test_compiled_model_is_rejected_unless_it_was_pretrained():
    (model := DuelingQModel(2, stream_units=4)).compile("sgd", "mse")
    with pytest.raises(ValueError, match="does not use the optimizer or the loss"):
        create_small_agent(model=model)
    (agent := create_small_agent()).model.compile("sgd", "mse", run_eagerly=True)
    with pytest.raises(ValueError, match="does not use the optimizer or the loss"):
        agent.fit(verbose=0)
    agent.model.train_on_batch(np.ones((1, 4)), np.ones((1, 2)))
    assert agent.fit(20, verbose=0).history["step"] == [20]


@pytest.mark.parametrize(
    "last",
    [
        keras.layers.Softmax,
        lambda: keras.layers.Dense(2, "sigmoid"),
        lambda: keras.layers.Lambda(keras.ops.softmax),
    ],
)
def test_bounded_output_is_rejected(last):
    with pytest.raises(ValueError, match="End it with a linear layer"):
        create_small_agent(
            model=keras.Sequential([keras.Input((4,)), keras.layers.Dense(2), last()])
        )


def test_pixel_scale_is_fixed_at_first_call():
    frames, model = RNG.integers(256, size=(2, 12, 12, 1), dtype=np.uint8), DuelingQModel(3)
    expected = model(frames)
    np.testing.assert_allclose(keras.Sequential([model])(frames), expected, atol=1e-6)
    (clone := keras.models.clone_model(model)).set_weights(model.get_weights())
    np.testing.assert_allclose(clone(frames.astype("float32")), expected, atol=1e-6)


def test_set_random_seed_determines_weights():
    def compute_q_values(seed):
        keras.utils.set_random_seed(seed)
        return DuelingQModel(2, MLPTorso((4,)))(np.ones((1, 3))).numpy().tolist()

    assert compute_q_values(1) == compute_q_values(1) != compute_q_values(2)


def reload_model(model, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


def test_quantized_model_reloads(tmp_path):
    inputs, model = RNG.normal(size=(4, 3)), DuelingQModel(2)
    model(inputs)
    model.quantize("int8")
    np.testing.assert_array_equal(reload_model(model, tmp_path)(inputs), model(inputs))


def test_functional_model_on_streams_reloads(tmp_path):
    inputs, values, inner = keras.Input((3,)), RNG.normal(size=(4, 3)), DuelingQModel(2)
    loaded = reload_model(keras.Model(inputs, [*inner.streams(inputs), inner(inputs)]), tmp_path)
    for actual, expected in zip(
        loaded(values), [*inner.streams(values), inner(values)], strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert loaded.count_params() == inner.count_params()


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("create_torso", [lambda: None, lambda: keras.layers.Dense(5)])
def test_model_applies_to_each_time_step(is_wrapped, create_torso):
    inputs, inner = keras.Input((None, 4)), DuelingQModel(2, create_torso())
    model = keras.Model(
        inputs, (keras.layers.TimeDistributed(inner) if is_wrapped else inner)(inputs)
    )
    sequences = RNG.normal(size=(2, 3, 4)).astype("float32")
    assert model.output_shape == (None, None, 2)
    np.testing.assert_allclose(model(sequences)[:, 1:2], inner(sequences[:, 1:2]), atol=1e-6)


@pytest.mark.parametrize("shape", [(64, 31), (64, 32), (8, 8), (None, 4)])
def test_recurrent_torso_takes_any_sequence_shape(shape):
    assert DuelingQModel(2, keras.layers.LSTM(3))(keras.Input(shape)).shape == (None, 2)


def test_monitoring_callback_never_sees_unmeasured_value():
    class PruningCallback(keras.callbacks.Callback):
        """Keeps its metric as Optuna's callbacks do."""

        _monitor = "eval_return"

        def on_epoch_end(self, epoch, logs):
            scores.append(logs.get(self._monitor))

    scores = []
    create_small_agent(eval_interval=400).fit(400, callbacks=[PruningCallback()], verbose=0)
    assert len(scores) == 1 and scores[0] > 0


@pytest.mark.parametrize(
    "callback",
    [
        keras.callbacks.ModelCheckpoint("unused.keras", save_freq=100),
        keras.callbacks.LambdaCallback(on_train_batch_end=print),
    ],
)
def test_batch_callbacks_are_rejected(callback):
    with pytest.raises(ValueError, match="needs batch events"):
        create_small_agent().fit(20, callbacks=[callback], verbose=0)


def test_tensorboard_axis_is_step_and_added_logs_reach_csv(tmp_path):
    add_metric = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: logs.update({"=Mine": 2})
    )
    agent = create_small_agent(eval_interval=0)
    for _ in range(4):
        callbacks = [add_metric, keras.callbacks.TensorBoard(tmp_path / "board")]
        agent.fit(100, run_dir=tmp_path / "run", callbacks=callbacks, verbose=0)
    events = (
        x
        for path in tmp_path.glob("board/train/*")
        for x in tf.compat.v1.train.summary_iterator(str(path))
    )
    assert sorted(
        x.step for x in events for value in x.summary.value if value.tag == "epoch_epsilon"
    ) == [100, 200, 300, 400]
    assert read_column(tmp_path / "run" / "metrics.csv", "_=Mine") == [2] * 4


def test_export_is_verified_without_compiled_inference(tmp_path, monkeypatch):
    """Emulates TF32, which makes compiled inference on a GPU differ from a correct export."""
    compute_q_values = Policy.compute_q_values
    monkeypatch.setattr(Policy, "compute_q_values", lambda *args: compute_q_values(*args) + 0.05)
    assert create_small_agent().export(tmp_path / "export").max_q_error < 1e-5
