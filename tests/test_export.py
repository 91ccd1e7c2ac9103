import json
import os
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import keras_duel as kd
from keras_duel.deployment import litert
from keras_duel.inference.litert import LiteRTRunner
from keras_duel.inference.saved_model import SavedModelRunner
from tests.export_marks import needs_micro
from tests.support import create_small_agent, train_small_agent

SPACES = {"observation_space": spaces.Box(-1, 1, (4,)), "action_space": spaces.Discrete(3)}


@pytest.fixture(scope="module")
def agent():
    return train_small_agent(stream_units=128)


def test_versions_increment_and_include_warmup_requests(agent, tmp_path):
    assert agent.export(tmp_path, versioned=True).path == tmp_path / "1"
    (tmp_path / "1").rename(tmp_path / "9")
    path = agent.export(tmp_path, versioned=True).path
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["10", "9"]
    records = list(tf.data.TFRecordDataset(path / "assets.extra" / "tf_serving_warmup_requests"))
    run = SavedModelRunner(path)
    for record, rows in zip(records, [1, 8], strict=True):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert run(inputs)["action"].shape == (rows,)
    assert kd.evaluate_export(tmp_path, 5).returns.tolist() == agent.evaluate(5).returns.tolist()


def test_export_excludes_target_network_and_optimizer(agent, tmp_path):
    agent.export(tmp_path / "model")
    saved = tf.train.list_variables(str(tmp_path / "model" / "variables" / "variables"))
    assert sum(np.prod(shape) for _, shape in saved) == pytest.approx(
        agent.model.count_params(), abs=3
    )


def test_manifest_describes_atari_policy(tmp_path):
    agent = create_small_agent("ALE/Pong-v5", num_envs=1)
    report = agent.export(tmp_path / "pong.tflite")
    manifest = json.loads((tmp_path / "pong.tflite.json").read_text(), parse_constant=pytest.fail)
    assert manifest["inputs"] == {
        "observation": {"shape": [None, 4, 84, 84], "dtype": "uint8", "path": []}
    }
    assert manifest["actions"][2] == {"action": 2, "meaning": "RIGHT"}
    assert manifest["preprocessing"]["frame_stack"]["padding"] == "zeros"
    assert manifest["preprocessing"]["atari"]["resize"] == [84, 84]
    assert report.size == report.path.stat().st_size and report.states_from == "random"
    for vector in manifest["test_vectors"]:
        q_values = agent.q_values(np.uint8(vector["inputs"]["observation"]))
        np.testing.assert_allclose(vector["outputs"]["q_values"], q_values, atol=1e-4)


@pytest.mark.parametrize("name", ["model", "model.tflite"])
def test_export_replaces_only_earlier_export(agent, tmp_path, name):
    path = tmp_path / name
    create_small_agent().export(path)
    agent.export(path)
    assert kd.evaluate_export(path, 3).mean == agent.evaluate(3).mean
    user_file = path / "notes.txt" if path.is_dir() else path
    user_file.write_text("mine")
    with pytest.raises(FileExistsError, match="was not replaced"):
        agent.export(path)
    assert user_file.read_text() == "mine"


class Noise(keras.Layer):
    def call(self, x):
        return x + tf.random.normal(tf.shape(x))


def test_mismatch_writes_no_files(tmp_path):
    with pytest.raises(kd.ExportMismatchError, match="differ from the model's"):
        kd.export(
            kd.DuelingQModel(3, Noise()), tmp_path / "new" / "model", versioned=True, **SPACES
        )
    assert not list(tmp_path.iterdir())


class Determinant(keras.Layer):
    def call(self, x):
        return x * tf.linalg.det(tf.reshape(x, (-1, 2, 2)))[:, None]


@pytest.mark.parametrize(
    ("create_torso", "name", "target_runtime", "message"),
    [
        (Determinant, "a.tflite", None, "(?s)built in.*MatrixDeterminant"),
        (lambda: keras.layers.Lambda(tf.math.lgamma), "a.onnx", None, "ONNX has.*Lgamma"),
        pytest.param(
            lambda: keras.layers.Lambda(tf.sign),
            "a.tflite",
            "litert_micro",
            "LiteRT Micro.*SIGN",
            marks=needs_micro,
        ),
    ],
)
def test_unsupported_op_is_named(tmp_path, create_torso, name, target_runtime, message):
    model = kd.DuelingQModel(3, create_torso())
    with pytest.raises(ValueError, match=message):
        kd.export(model, tmp_path / name, target_runtime=target_runtime, **SPACES)
    assert not list(tmp_path.iterdir())


def test_export_accepts_run_directory_and_keras_model(agent, tmp_path):
    agent.save(tmp_path / "run")
    assert (
        kd.export(tmp_path / "run", tmp_path / "a.tflite", quantize="int8").states_from == "replay"
    )
    next(tmp_path.rglob("replay.npz")).unlink()
    assert kd.export(tmp_path / "run", tmp_path / "a.tflite").states_from == "random"
    layers = [keras.layers.Dense(n, dtype="mixed_bfloat16") for n in (8, 3)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    kd.export(model, tmp_path / "b.tflite", masked=True, **SPACES)
    state = np.float32([[0.1, 0.2, 0.3, 0.4]])
    run = LiteRTRunner(tmp_path / "b.tflite")
    outputs = run({"observation": state, "action_mask": np.array([[False, True, False]])})
    expected = state @ layers[0].kernel.numpy() @ layers[1].kernel.numpy()
    np.testing.assert_allclose(outputs["q_values"], expected, atol=1e-6)
    assert outputs["action"] == 1 and layers[0].compute_dtype == "bfloat16"


@pytest.mark.parametrize(
    ("quantize", "dtype", "shrink"),
    [("float16", np.float16, 1.7), ("dynamic", np.int8, 2.5), ("int8", np.int8, 2.5)],
)
def test_quantized_exports_are_smaller_and_agree(agent, tmp_path, quantize, dtype, shrink):
    plain, report = (
        agent.export(tmp_path / "a.tflite"),
        agent.export(tmp_path / "b.tflite", quantize=quantize),
    )
    assert plain.size / report.size > shrink and report.action_agreement > 0.97
    tensors = Interpreter(str(report.path)).get_tensor_details()
    assert any(t["dtype"] == dtype and t["shape"].tolist() == [128, 128] for t in tensors)


def test_dynamic_quantization_runs_first_convolution_in_float32(tmp_path):
    model, space = kd.QModel(3, stream_units=8, seed=0), spaces.Box(0, 255, (4, 84, 84), "u1")
    options = SPACES | {"observation_space": space, "quantize": "dynamic"}
    report = kd.export(model, tmp_path / "a.tflite", **options)
    tensors = Interpreter(str(report.path)).get_tensor_details()
    assert np.float32 in [x["dtype"] for x in tensors if x["shape"].tolist() == [32, 8, 8, 4]]
    assert [x["dtype"] for x in tensors if x["shape"].tolist() == [64, 4, 4, 32]] == [np.int8]
    assert report.max_q_error < 1e-3


def test_int8_preserves_small_gaps_between_large_q_values(tmp_path, monkeypatch):
    model = kd.DuelingQModel(3, seed=0)
    states = np.random.default_rng(0).normal(size=(1_200, 4)).astype("float32")
    model(states)
    model.value_head.bias.assign([1_000.0])
    calibrated, convert = [], litert.quantize_to_int8
    monkeypatch.setattr(
        litert, "quantize_to_int8", lambda *a: calibrated.append(a[2]) or convert(*a)
    )
    report = kd.export(
        model,
        tmp_path / "a.tflite",
        quantize="int8",
        calibration=states,
        include_run_data=True,
        **SPACES,
    )
    assert len(set(np.argmax(model(states), axis=1))) > 1 and report.action_agreement > 0.95
    checked = json.loads((tmp_path / "a.tflite.json").read_text())["test_vectors"][0]["inputs"]
    used = calibrated[0]["observation"].tolist()
    assert len(used) + report.states == 1_200 and checked["observation"] not in used


def test_int8_calibration_ignores_outliers(tmp_path):
    states = np.random.default_rng(0).normal(size=(1_200, 4)).astype("float32")
    states[::200] *= 300
    model = kd.DuelingQModel(3, seed=0)
    report = kd.export(model, tmp_path / "a.tflite", quantize="int8", calibration=states, **SPACES)
    assert len(set(np.argmax(model(states), axis=1))) > 1 and report.action_agreement > 0.95


@pytest.mark.parametrize(("range_ratio", "dtype"), [(1, np.int8), (1_000, np.float32)])
def test_int8_preserves_image_channel_with_small_range(tmp_path, range_ratio, dtype):
    images = np.random.default_rng(0).uniform(-1, 1, (600, 6, 6, 2)).astype("float32")
    images[..., 0] *= range_ratio
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(8, 3, activation="relu")
    layers = [convolution, keras.layers.Flatten(), keras.layers.Dense(16), keras.layers.Dense(3)]
    (model := keras.Sequential(layers))(images)
    convolution.kernel.assign(convolution.kernel * np.float32([[0], [1]]))
    options = SPACES | {"observation_space": spaces.Box(-np.inf, np.inf, (6, 6, 2))}
    report = kd.export(model, tmp_path / "a.tflite", quantize="int8", calibration=images, **options)
    assert len(set(np.argmax(model(images), axis=1))) > 1 and report.action_agreement > 0.95
    tensors = Interpreter(str(report.path)).get_tensor_details()
    assert [x["dtype"] for x in tensors if x["shape"].tolist() == [8, 3, 3, 2]] == [dtype]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.tflite", {"quantize": "int4"}, "quantize must be one of"),
        ("a", {"quantize": "int8"}, "must end in .tflite"),
        ("a.tflite", {"versioned": True}, "Only a SavedModel"),
        ("a.tflite", {"quantize": "int8"}, "real observations"),
        ("a.tflite", {"calibration": np.zeros((9, 4))}, "only with quantize"),
        ("a.keras", {}, r"must end in \.onnx or \.tflite.*model\.save"),
        ("a.H5", {}, r"no \.h5 export"),
        ("a.pt", {"versioned": True}, r"no \.pt export"),
        ("a.pb", {}, r"no \.pb export"),
        ("a.onnx", {"quantize": "int8"}, "must end in .tflite"),
        ("a.onnx", {"versioned": True}, "Only a SavedModel"),
        ("a.onnx", {"target_runtime": "litert"}, "target_runtime is for LiteRT"),
        ("a", {"target_runtime": "litert_js"}, "target_runtime is for LiteRT"),
        ("a.tflite", {"target_runtime": "onnxruntime"}, "must be one of.*litert_micro"),
        ("a.tflite", {"target_runtime": "litert_micro", "quantize": "dynamic"}, "None, 'int8'"),
    ],
)
def test_invalid_options_raise(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        create_small_agent().export(tmp_path / name, **options)


def test_missing_extra_error_includes_install_command(agent, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[litert\]"'):
        agent.export(tmp_path / "a.tflite")


def test_directory_name_may_contain_dots_and_glob_characters(agent, tmp_path):
    path = agent.export(tmp_path / "lr[0.001]" / "v1.2").path
    assert (path / "saved_model.pb").exists()
    assert kd.evaluate_export(path, 2).mean == agent.evaluate(2).mean


def test_converter_logs_nothing_and_other_output_survives(tmp_path, capfd):
    def announce(x):
        os.write(2, b"licence expires tomorrow\n" * (not tf.executing_eagerly()))
        return x

    (model := kd.QModel(3, keras.layers.Lambda(announce), stream_units=8))(np.eye(4))
    capfd.readouterr()
    kd.export(model, tmp_path / "a.tflite", quantize="int8", calibration=np.eye(12, 4), **SPACES)
    printed = capfd.readouterr()
    assert (printed.out, set(printed.err.splitlines())) == ("", {"licence expires tomorrow"})


def test_int8_without_hidden_layer_is_refused(tmp_path):
    model, path = keras.Sequential([keras.layers.Dense(3)]), tmp_path / "a.tflite"
    with pytest.raises(ValueError, match="only its output layer"):
        kd.export(model, path, quantize="int8", calibration=np.eye(12, 4), **SPACES)


@pytest.mark.parametrize(
    ("name", "runtime"),
    [("a.onnx", None), pytest.param("a.tflite", "litert_micro", marks=needs_micro)],
)
def test_recurrent_torso_is_unrolled(tmp_path, name, runtime):
    layers = [keras.layers.LSTM(4, return_sequences=True), keras.layers.GRU(4)]
    model, states = (
        kd.QModel(3, keras.Sequential(layers)),
        np.random.default_rng(0).random((5, 3, 2)),
    )
    options = SPACES | {"observation_space": spaces.Box(-1, 1, (3, 2))}
    policy = kd.load_policy(
        kd.export(model, tmp_path / name, target_runtime=runtime, **options).path
    )
    np.testing.assert_allclose(policy.q_values(states), model(states), atol=1e-5)
    assert not any(layer.unroll for layer in layers)


def test_onnx_holds_gelu(tmp_path):
    model, states = kd.QModel(3, keras.layers.Dense(8, "gelu")), 3 * np.eye(4)
    policy = kd.load_policy(kd.export(model, tmp_path / "a.onnx", **SPACES).path)
    np.testing.assert_allclose(policy.q_values(states), model(states), atol=1e-5)


def test_manifest_records_provenance_of_latest_and_best_policy(tmp_path, command):
    agent = create_small_agent(eval_interval=200, eval_episodes=2)
    history = agent.fit(run_dir="runs/trial").history
    agent.export("latest.onnx")
    command("export runs/trial best.onnx --best")
    texts = [(tmp_path / f"{name}.onnx.json").read_text() for name in ("latest", "best")]
    latest, best = (json.loads(text, parse_constant=pytest.fail)["provenance"] for text in texts)
    assert [latest[key] for key in ("run", "policy", "step")] == ["trial", "latest", 1_000]
    assert latest["evaluation"] == {"step": 1_000, "mean_return": history["eval_return"][-1]}
    assert latest["settings"]["batch_size"] == 16 and latest["versions"]["keras"] == keras.version()
    saved = json.loads((tmp_path / "runs" / "trial" / "best.json").read_text())
    assert [best[key] for key in ("run", "policy", "step")] == ["trial", "best", saved["step"]]
    assert best["evaluation"]["mean_return"] == pytest.approx(max(history["eval_return"]))
    assert str(tmp_path) not in "".join(texts)


def test_keras_exports_built_and_loaded_models(tmp_path):
    space = spaces.Dict(cell=spaces.Discrete(5, start=2), speed=spaces.Box(-1, 1, (2,)))
    agent = kd.Agent.from_spaces(space, spaces.Discrete(3), stream_units=8)
    states = {"cell": np.int64([2, 6]), "speed": np.float32([[0.1, 9], [0.3, -1]])}
    agent.model.export(tmp_path / "built", verbose=False)
    saved_model = tf.saved_model.load(tmp_path / "built")
    served = saved_model.serve(states)
    np.testing.assert_allclose(served, agent.q_values(states), atol=1e-5)

    agent.model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.export(str(tmp_path / "a.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    feeds = dict(zip((x.name for x in session.get_inputs()), states.values(), strict=True))
    np.testing.assert_allclose(session.run(None, feeds)[0], served, atol=1e-5)
