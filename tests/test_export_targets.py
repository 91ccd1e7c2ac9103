"""Exports in ONNX Runtime, LiteRT Micro and LiteRT.js, and the page of examples/browser."""

import json

import gymnasium as gym
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import keras_duel as kd
from benchmarks import browser
from benchmarks import export_agreement as agreement
from benchmarks.episodes import compute_total_return
from tests.export_marks import needs_browser, needs_micro
from tests.support import train_small_agent

LITERT_JS = pytest.param("litert_js", marks=needs_browser)
LITERT_MICRO = pytest.param("litert_micro", marks=needs_micro)


@pytest.fixture(scope="module")
def page():
    if browser.MISSING_REQUIREMENTS:
        yield None
        return
    with browser.open_example_page() as page:
        page.click("#pause")
        yield page


@pytest.fixture(scope="module")
def dict_agent():
    return agreement.create_agent("Dict", masked=True)


@pytest.fixture(scope="module")
def cartpole_agent():
    return train_small_agent()


@pytest.mark.parametrize("runtime", ["onnxruntime", LITERT_MICRO, LITERT_JS])
def test_every_kind_of_leaf_agrees_far_from_training_states(dict_agent, page, tmp_path, runtime):
    path = agreement.export_for_runtime(dict_agent, tmp_path, runtime).path
    policy = agreement.load_array_policy(path, page)
    error, fraction = agreement.compare_with_agent(dict_agent, policy, 32)
    assert error < 1e-5 and fraction == 1

    inputs = json.loads(path.with_name(f"{path.name}.json").read_text())["inputs"]
    names = {tensor["path"][-1]: name for name, tensor in inputs.items() if tensor["path"]}
    expected = {"Price": "Price", "price": "price_2", "温度": "x__", "湿度": "x___2"}
    expected |= {"class": "class_", "pair": "nested_pair"}
    assert names.items() >= expected.items()
    assert names["value"] == ("value_2" if runtime == "onnxruntime" else "value")


@pytest.mark.parametrize(
    ("runtime", "quantize"),
    [
        ("onnxruntime", None),
        pytest.param("litert_micro", None, marks=needs_micro),
        pytest.param("litert_micro", "int8", marks=needs_micro),
        pytest.param("litert_js", None, marks=needs_browser),
        pytest.param("litert_js", "int8", marks=needs_browser),
    ],
)
def test_whole_episodes_score_as_the_agent_does(cartpole_agent, page, tmp_path, runtime, quantize):
    path = agreement.export_for_runtime(cartpole_agent, tmp_path, runtime, quantize).path
    policy, envs = agreement.load_array_policy(path, page), [gym.make("CartPole-v1") for _ in "abc"]
    actual = compute_total_return(envs, lambda batch: policy([batch], None)[0], 0)
    expected = compute_total_return(envs, cartpole_agent.act, 0)
    assert actual == pytest.approx(expected, rel=0.1 if quantize else 0)


def test_onnx_file_is_valid_and_has_a_free_batch_axis(cartpole_agent, tmp_path):
    model = onnx.load(cartpole_agent.export(tmp_path / "policy.onnx").path)
    onnx.checker.check_model(model, full_check=True)
    shapes = {
        tensor.name: [x.dim_param or x.dim_value for x in tensor.type.tensor_type.shape.dim]
        for tensor in (*model.graph.input, *model.graph.output)
    }
    assert shapes == {
        "observation": ["batch", 4],
        "action": ["batch"],
        "q_values": ["batch", 2],
        "value": ["batch", 1],
        "advantage": ["batch", 2],
    }


@needs_micro
def test_micro_manifest_is_enough_to_run_the_model(cartpole_agent, tmp_path):
    from tflite_micro import runtime as micro_runtime

    report = cartpole_agent.export(tmp_path / "a.tflite", target_runtime="litert_micro")
    manifest = json.loads((tmp_path / "a.tflite.json").read_text())
    runtime, vector = manifest["runtime"], manifest["test_vectors"][0]
    assert f"Arena: {runtime['arena_size']:,} bytes" in str(report) and report.arena_size < 16_384
    assert "FULLY_CONNECTED" in report.operators and list(report.operators) == runtime["operators"]
    model = micro_runtime.Interpreter.from_file(report.path, arena_size=runtime["arena_size"])
    model.set_input(np.float32([vector["inputs"]["observation"]]), 0)
    model.invoke()
    outputs = {
        name: model.get_output(i)[0].tolist() for i, name in enumerate(runtime["output_order"])
    }
    assert outputs == vector["outputs"]


@needs_micro
def test_single_action_keeps_equal_outputs_separate(tmp_path):
    options = {"observation_space": spaces.Box(0, 1, (2,)), "action_space": spaces.Discrete(1)}
    options |= {"masked": True, "target_runtime": "litert_micro"}
    kd.export(kd.DuelingQModel(1), tmp_path / "a.tflite", **options)
    outputs = json.loads((tmp_path / "a.tflite.json").read_text())["test_vectors"][0]["outputs"]
    assert outputs["q_values"] == outputs["value"]


@pytest.mark.parametrize(
    ("case", "runtime", "message"),
    [
        pytest.param(
            "int32 beyond 2^24",
            "litert_micro",
            "'litert_micro' needs observation.*±16,777,216",
            marks=needs_micro,
        ),
        ("int64 beyond 2^31", "litert_js", "'litert_js' needs observation.*±2,147,483,647"),
        ("actions beyond 2^31", "litert_js", "'litert_js' needs the action"),
    ],
)
def test_space_that_a_runtime_cannot_hold_is_refused_by_name(tmp_path, case, runtime, message):
    agent = kd.Agent.from_spaces(*agreement.CASES[case][:2])
    with pytest.raises(ValueError, match=message):
        agreement.export_for_runtime(agent, tmp_path, runtime)


@needs_browser
def test_page_plays_and_shows_value_and_advantages(page):
    page.add_init_script("Math.random = () => 0.7")
    page.clock.install()
    page.reload()
    page.locator("#value").filter(has_text=".").wait_for()
    page.clock.run_for(11_000)
    page.locator("#last-return").filter(has_not_text="none").wait_for()
    page.click("#pause")
    assert page.inner_text("#last-return") == "500"
    assert 50 < float(page.inner_text("#value")) < 150
    left, right = map(float, page.locator(".action .number").all_inner_texts())
    assert left == pytest.approx(-right, abs=0.002)
    assert float(page.inner_text(".action.selected .number")) == max(left, right)


@needs_browser
def test_page_simulates_gymnasium_cartpole(page):
    env, state = gym.make("CartPole-v1"), [0.5, -1.0, 0.1, 2.0]
    script = "async ([s, a]) => (await import('./cartpole.js')).computeNextState(s, a)"
    for action in 0, 1:
        env.reset()
        env.unwrapped.state = np.array(state)
        np.testing.assert_allclose(
            page.evaluate(script, [state, action]), env.step(action)[0], 1e-6
        )
