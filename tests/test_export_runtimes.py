"""Exports in the runtimes that serve them."""

import json
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformAction
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.environments import ImageAndVectorEnv
from tests.support import ROOT, train_small_agent


def make_cartpole(action_space, push):
    return TransformAction(gym.make("CartPole-v1"), push, action_space)


PONG = {"env": "ALE/Pong-v5", "num_envs": 4}
CASES = {
    "vector": {},
    "single stream": {"dueling": False},
    "image": PONG | {"precision": "float32"},
    "bfloat16": PONG | {"precision": "mixed_bfloat16"},
    "dict": {"env": ImageAndVectorEnv},
    "offset": {"env": make_cartpole(spaces.Discrete(3, start=-1), lambda a: int(a > 0))},
    "multi-discrete": {"env": make_cartpole(spaces.MultiDiscrete([2, 3]), lambda a: a[0])},
    "masked": {"env": "Taxi-v4"},
}


@pytest.mark.parametrize("case", CASES)
def test_float_exports_match_on_1000_real_observations(tmp_path, case):
    agent = train_small_agent(**CASES[case], buffer_size=3_000)
    env_spec = agent._state.env_spec
    arrays, masks = agent._state.replay.sample_observations(1_000)
    names = ["camera", "sensor"] if case == "dict" else ["observation"]
    inputs = dict(zip(names, arrays, strict=True)) | (
        {} if masks is None else {"action_mask": masks}
    )
    np.savez(tmp_path / "inputs.npz", **inputs)
    agent.export(tmp_path / "model")
    agent.export(tmp_path / "model.tflite")

    content = (tmp_path / "model" / "saved_model.pb").read_bytes()
    assert b"XlaMustCompile\x12\x02(\x01" not in content and b"XlaCallModule" not in content
    signatures = SavedModel.FromString(content).meta_graphs[0].signature_def
    assert set(signatures) - {"__saved_model_init_op"} == {"serving_default"}
    sides = {side: getattr(signatures["serving_default"], side) for side in ("inputs", "outputs")}
    assert all(t.tensor_shape.dim[0].size == -1 for side in sides.values() for t in side.values())
    tensors = {side: {name: t.name for name, t in actual.items()} for side, actual in sides.items()}
    (tmp_path / "tensor_names.json").write_text(json.dumps(tensors))
    subprocess.run([sys.executable, ROOT / "tests" / "runtimes.py", tmp_path], check=True)

    observations = env_spec.observations.pack_arrays(arrays)
    expected = np.asarray(agent.model(observations))
    actions = agent.act(observations, action_mask=masks)
    assert len(expected) == 1_000
    np.testing.assert_allclose(agent.q_values(observations), expected, atol=1e-4, rtol=0)
    for runtime in "c_session", "litert":
        outputs = dict(np.load(tmp_path / f"{runtime}.npz"))
        np.testing.assert_allclose(outputs.pop("q_values"), expected, atol=1e-4, rtol=0)
        assert np.mean(outputs.pop("action") == actions) > 0.995
        if agent.config.dueling:
            value, advantage = agent.model.streams(observations)
            np.testing.assert_allclose(outputs.pop("value"), value, atol=1e-4, rtol=0)
            np.testing.assert_allclose(outputs.pop("advantage"), advantage, atol=1e-4, rtol=0)
        assert not outputs


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs TF Serving on PATH")
def test_example_client_runs_against_tf_serving(tmp_path):
    train_small_agent().export(tmp_path / "cartpole", versioned=True)
    # Its TCP ports listen on every interface, so it gets a local socket and no port.
    flags = [f"--grpc_socket_path={tmp_path}/socket", "--port=0", "--model_name=cartpole"]
    flags += [f"--model_base_path={tmp_path}/cartpole"]
    client = [sys.executable, ROOT / "examples" / "serving_client.py", f"unix:{tmp_path}/socket"]
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            printed = subprocess.run(client, capture_output=True, text=True, timeout=90, check=True)
        finally:
            server.terminate()
    assert float(printed.stdout.split()[-1]) >= 8
