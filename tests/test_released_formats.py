"""Files written by commit 076ba15, most under Python 3.11. They are never regenerated."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest

import keras_duel as kd
from keras_duel.config.presets import UNADAPTED
from tests.support import ROOT, assert_arrays_equal, get_state_arrays

FIXTURES = ROOT / "tests" / "fixtures" / "076ba15"
FRAMES = (np.arange(2 * 4 * 84 * 84) % 251).astype("uint8").reshape(2, 4, 84, 84)


@pytest.mark.parametrize("name", ["vector_run", "image_run", "custom_model_run"])
def test_run_loads_completely_and_resumes(name, tmp_path):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    observations = FRAMES if name == "image_run" else np.array(expected["observations"])
    agent, checkpoint = kd.Agent.load(run), run / "checkpoints" / "000002"
    state = agent._state
    assert [agent.steps, agent.updates, len(state.replay)] == [
        expected[key] for key in ("steps", "updates", "transitions")
    ]
    np.testing.assert_allclose(agent.q_values(observations), expected["q_values"], atol=1e-4)
    model = keras.saving.load_model(checkpoint / "model.keras")
    np.testing.assert_allclose(model(observations), expected["q_values"], atol=1e-4)

    # Format 1 lists the target's trainable weights first, in the model's order.
    targets = dict(
        zip(
            map(id, state.q_network.find_copied_weights().values()),
            state.target_network.weights,
            strict=True,
        )
    )
    with np.load(checkpoint / "variables.npz") as saved:
        for index, weight in enumerate(agent.model.trainable_weights):
            np.testing.assert_array_equal(targets[id(weight)], saved[f"target_{index}"])
        for index, variable in enumerate(state.optimizer.keras_optimizer.variables):
            np.testing.assert_array_equal(variable, saved[f"optimizer_{index}"])
    if name == "vector_run":
        assert state.replay.get_arrays()["errors"].sum() == pytest.approx(
            expected["priority_error_sum"]
        )

    agent.fit(verbose=0)
    assert agent.steps == agent.config.total_steps and agent.updates > expected["updates"]
    assert_arrays_equal(get_state_arrays(kd.Agent.load(run)), get_state_arrays(agent))


def test_script_continues_run_that_has_earlier_defaults(tmp_path):
    run = shutil.copytree(FIXTURES / "vector_run", tmp_path / "run")
    saved, expected = kd.Agent.load(run).config, kd.Agent.load(FIXTURES / "vector_run")
    changed = {"huber_delta", "max_grad_norm", "exploration_steps", *UNADAPTED}
    agent = kd.Agent("CartPole-v1", **saved.model_dump(exclude_defaults=True, exclude=changed))
    agent.fit(0, run_dir=run, verbose=0)
    assert agent.config == saved and agent.steps == expected.steps
    np.testing.assert_array_equal(agent.q_values(np.eye(4)), expected.q_values(np.eye(4)))
    agent.fit(verbose=0)
    assert_arrays_equal(get_state_arrays(kd.Agent.load(run)), get_state_arrays(agent))


def test_resume_adds_missing_metric_columns(tmp_path):
    run = shutil.copytree(FIXTURES / "vector_run", tmp_path / "run")
    lines = (run / "metrics.csv").read_text().splitlines()
    (run / "metrics.csv").write_text("".join(line.rpartition(",")[0] + "\n" for line in lines))
    kd.Agent.load(run).fit(200, verbose=0)
    with (run / "metrics.csv").open() as file:
        assert [bool(row["steps_per_second"]) for row in csv.DictReader(file)] == [0, 0, 0, 1]


@pytest.mark.parametrize("name", ["saved_model", "policy.tflite"])
def test_export_evaluates_like_its_agent(name):
    expected = json.loads((FIXTURES / "vector_run.json").read_text())
    assert kd.evaluate_export(FIXTURES / name, 3).returns.tolist() == expected["returns"]
    policy, observations = kd.load_policy(FIXTURES / name), expected["observations"]
    np.testing.assert_allclose(policy.q_values(observations), expected["q_values"], atol=1e-4)
    assert policy.act(np.float32(observations[0])) == np.argmax(expected["q_values"][0])


def test_masked_dict_export_acts_like_its_agent():
    expected = json.loads((FIXTURES / "dict_policy.json").read_text())
    policy, observations = kd.load_policy(FIXTURES / "dict_policy.tflite"), expected["observations"]
    assert policy.act(observations).tolist() == expected["actions"]
    np.testing.assert_allclose(policy.q_values(observations), expected["q_values"], atol=1e-5)


def test_study_result_is_reused(tmp_path):
    study = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    (result,) = kd.run_study(json.loads((FIXTURES / "study.json").read_text()), study).results
    assert (result.status, result.score) == ("finished", 15) and not (study / "runs").exists()
