"""`load_policy` has the interface of the agent that was exported."""

import json
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import keras_duel as kd
from tests.support import ROOT, run_python

STATES = np.random.default_rng(0).normal(0, 3, (1_100, 4)).astype("f4")
FORMS = {"a.onnx": None, "a.tflite": None, "js.tflite": "litert_js"}


@pytest.fixture(scope="module")
def agent():
    observation_space, action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(4, start=-1)
    return kd.Agent.from_spaces(observation_space, action_space, stream_units=16, seed=1)


@pytest.fixture(scope="module")
def directory(agent, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    for name, target_runtime in FORMS.items():
        agent.export(directory / name, target_runtime=target_runtime)
    return directory


@pytest.mark.parametrize("name", FORMS)
def test_policy_acts_as_the_agent_does(agent, directory, name):
    policy, expected = kd.load_policy(directory / name), agent.act(STATES)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(policy.act(STATES), expected, strict=True)
    np.testing.assert_allclose(policy.q_values(STATES), agent.q_values(STATES), atol=1e-5)
    assert policy.q_values(STATES[0]).shape == (4,) and policy.q_values(STATES[:0]).shape == (0, 4)
    for convert in np.asarray, np.float64, list:
        actions = [policy.act(convert(state)) for state in STATES[:40]]
        assert actions == expected[:40].tolist() and set(map(type, actions)) == {int}
    masks = np.arange(4) != expected[:, None] + 1
    np.testing.assert_array_equal(
        policy.act(STATES, action_mask=masks), agent.act(STATES, action_mask=masks)
    )


def test_epsilon_is_the_probability_of_a_random_allowed_action(directory):
    policy, states = kd.load_policy(directory / "a.onnx", num_threads=2), np.zeros((2_000, 4))
    greedy = policy.act(states[0], action_mask=[1, 0, 0, 1])
    actions = policy.act(states, action_mask=[[1, 0, 0, 1]] * 2_000, epsilon=0.5)
    assert set(actions) == {-1, 2} and np.mean(actions == greedy) == pytest.approx(0.75, abs=0.04)


def test_threads_share_a_litert_policy(agent, directory):
    policy = kd.load_policy(directory / "a.tflite")
    arguments = [x for i in range(300) for x in (STATES[i], STATES[i : i + 2 + i % 3])]
    with ThreadPoolExecutor(4) as pool:
        actual = np.hstack(list(pool.map(policy.act, arguments)))
    np.testing.assert_array_equal(actual, np.hstack(list(map(agent.act, arguments))))


@pytest.mark.parametrize(
    ("observation", "options", "message"),
    [
        (np.float32([0, np.nan, 0, 0]), {}, "must be finite"),
        (np.float32([np.inf, 0, 0, 0]), {}, "must be finite"),
        (np.zeros(3, "f4"), {}, r"must have shape \(4,\)"),
        (STATES[0], {"epsilon": 2}, "between 0 and 1"),
        (STATES[0], {"action_mask": [0] * 4}, "at least one action"),
    ],
)
def test_invalid_input_raises(directory, observation, options, message):
    with pytest.raises(ValueError, match=message):
        kd.load_policy(directory / "a.tflite").act(observation, **options)


def test_invalid_path_or_thread_count_raises(directory, tmp_path):
    with pytest.raises(ValueError, match="num_threads must be"):
        kd.load_policy(directory / "a.onnx", num_threads=0)
    with pytest.raises(FileNotFoundError, match="Agent.load"):
        kd.load_policy(ROOT / "examples" / "policies" / "pong")
    (tmp_path / "a.onnx").write_bytes((directory / "a.onnx").read_bytes()[:-1])
    with pytest.raises(ValueError, match="a.onnx.json is missing"):
        kd.load_policy(tmp_path / "a.onnx")
    (directory / "a.onnx.json").copy_into(tmp_path)
    with pytest.raises(ValueError, match="checksum"):
        kd.load_policy(tmp_path / "a.onnx")


def test_dict_observation_carries_its_mask_and_must_fit_int32(tmp_path):
    space = spaces.Dict(stock=spaces.Box(0, 99, (2,), "i8"), action_mask=spaces.MultiBinary(6))
    agent = kd.Agent.from_spaces(space, spaces.MultiDiscrete([2, 3], start=[5, -1]), stream_units=8)
    policy = kd.load_policy(agent.export(tmp_path / "a.tflite", target_runtime="litert_js").path)
    observations = [{"stock": [3, 90], "action_mask": np.arange(6) == i} for i in (4, 2)]
    assert policy.act(observations[0]).tolist() == [6, 0]
    assert policy.act(observations).tolist() == [[6, 0], [5, 1]]
    np.testing.assert_allclose(
        policy.q_values({"stock": [3, 90]}), agent.q_values(observations[0]), 1e-4
    )
    with pytest.raises(ValueError, match="learned with action masks"):
        policy.act({"stock": [3, 90]})
    with pytest.raises(ValueError, match="'stock' is int32"):
        policy.q_values({"stock": [2**32, 0]})


def test_policy_needs_only_the_inference_dependency_group(agent, directory):
    """Blocks each other requirement of the package. .ci/run also makes the real installation."""
    group = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["inference"]
    code = """
import importlib.metadata, json, re, sys
allowed, *paths = sys.argv[1:]
requirements = [x for x in importlib.metadata.requires("keras-duel") if "extra" not in x]
blocked = {re.match(r"[\\w-]+", x)[0] for x in requirements} - set(allowed.split())
assert {"tensorflow", "keras", "ale-py"} <= blocked
sys.modules.update(dict.fromkeys(["cv2", *(name.replace("-", "_") for name in blocked)]))
import keras_duel as kd
print(json.dumps([kd.load_policy(path).act([1, -2, 3, -4]) for path in paths]))
"""
    allowed = " ".join(re.match(r"[\w-]+", requirement)[0] for requirement in group)
    printed = run_python(code, allowed, directory / "a.onnx", directory / "a.tflite")
    assert json.loads(printed) == [agent.act([1, -2, 3, -4])] * 2
