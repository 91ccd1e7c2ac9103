import errno
import json
import shutil
import zipfile

import keras
import numpy as np
import pytest

from keras_duel import Agent, DuelingQModel
from keras_duel.runs import checkpoint
from tests.support import (
    ROOT,
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    run_python,
    train_small_agent,
)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    torso = keras.Sequential([keras.layers.Dense(8), keras.layers.Dropout(0.2, seed=1)])
    agent = create_small_agent(model=DuelingQModel(2, torso), prioritized=True, buffer_size=300)
    agent.fit(400, run_dir=(directory := tmp_path_factory.mktemp("run")), verbose=0)
    return agent, directory


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run[1], tmp_path / "run")


def get_newest_checkpoint(run):
    return checkpoint.list_checkpoints(run)[-1]


def edit_record(run, change):
    path = get_newest_checkpoint(run) / checkpoint.RECORD
    change(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))


RESUME = """
import sys, numpy as np
from keras_duel import Agent
from tests.support import get_state_arrays
agent = Agent.load(sys.argv[1])
np.savez(sys.argv[1] + "/loaded.npz", **get_state_arrays(agent))
print(agent.fit(verbose=0).history["epsilon"][0])
np.savez(sys.argv[1] + "/finished.npz", **get_state_arrays(agent))
"""


def test_load_restores_all_state_and_resumes_are_bit_identical(trained_run, run, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "twin")
    for directory in run, run_copy:
        assert float(run_python(RESUME, directory)) == pytest.approx(0.02)
    assert_arrays_equal(dict(np.load(run / "loaded.npz")), get_state_arrays(trained_run[0]))
    assert_arrays_equal(
        dict(np.load(run / "finished.npz")), dict(np.load(run_copy / "finished.npz"))
    )
    assert Agent.load(run).updates == (1_000 - 100) // 4


def test_load_truncates_open_episodes(tmp_path):
    train_small_agent(steps=3, num_envs=1).save(tmp_path)
    agent = Agent.load(tmp_path)
    agent.fit(3, verbose=0)
    storage = agent._state.replay.storage
    _, rewards, discounts, _ = storage.compute_nstep_return(
        np.flatnonzero(storage.valid_mask), 9, 0.5
    )
    assert rewards.tolist() == [1.75, 1.5, 1] * 2 and discounts.tolist() == [0.125, 0.25, 0.5] * 2


def test_load_restores_chunked_replay(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 100)
    (agent := train_small_agent(steps=96)).save(tmp_path)
    assert_arrays_equal(get_state_arrays(Agent.load(tmp_path)), get_state_arrays(agent))


@pytest.mark.parametrize("stage", range(5))
def test_full_disk_preserves_previous_checkpoint(trained_run, run, monkeypatch, stage):
    agent, calls = Agent.load(run), iter(range(99))

    def sync(path):
        if next(calls) == stage:
            raise OSError(errno.ENOSPC, "No space left on device")

    agent.update()
    monkeypatch.setattr(checkpoint, "sync_to_disk", sync)
    with pytest.raises(OSError, match="No space"):
        agent.save(run)
    assert_arrays_equal(get_state_arrays(Agent.load(run)), get_state_arrays(trained_run[0]))
    assert not list(run.glob("checkpoints/.*"))


@pytest.mark.parametrize("name", ["checkpoint.json", "model.keras", "variables.npz", "replay.npz"])
@pytest.mark.parametrize("damage", ["cut", "overwritten", "missing"])
def test_load_error_names_damaged_file(run, name, damage):
    path = get_newest_checkpoint(run) / name
    content = path.read_bytes()
    half = len(content) // 2
    path.write_bytes(content[:half] + (b"\xa5" * 400 + content[half + 400 :]) * (damage != "cut"))
    if damage == "missing":
        path.unlink()
    with pytest.raises(ValueError, match=f"{name} is missing or damaged"):
        Agent.load(run)


def test_reader_survives_concurrent_pruning(trained_run, run):
    (parts := Agent.load(run, replay=False)._parts).allocate_replay()
    state = parts.state
    with checkpoint.CheckpointReader(run) as opened:
        shutil.rmtree(run)
        opened.restore(state)
    assert len(state.replay) == len(trained_run[0]._state.replay) > 0


def test_older_checkpoint_refills_replay_before_updates(run):
    Agent.load(run).fit(200, verbose=0)
    agent = Agent.load(checkpoint.list_checkpoints(run)[-2])
    assert (agent.steps, agent.updates, len(agent._state.replay)) == (400, 75, 0)
    agent.fit(120, verbose=0)
    assert agent.updates == 75 + 5


def test_load_rejects_newer_format(run):
    edit_record(run, lambda record: record.update(format=99))
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        Agent.load(run)


def test_load_never_imports_modules_named_in_files(run, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit_record(run, lambda record: record["env"].update(id="planted:CartPole-v1"))
    with pytest.raises(ValueError, match="may not import code"):
        Agent.load(run).evaluate()
    optimizer = {"module": "planted", "class_name": "Adam", "config": {}}
    edit_record(run, lambda record: record.update(optimizer=optimizer))
    with pytest.raises(ValueError, match="is not registered"):
        Agent.load(run)


def test_load_rejects_lambda_layer_and_files_contain_no_pickle(run):
    for path in get_newest_checkpoint(run).glob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert all(array.dtype != object for array in arrays.values())
    layers = [keras.Input((4,)), keras.layers.Lambda(lambda x: x), keras.layers.Dense(2)]
    keras.Sequential(layers).save(get_newest_checkpoint(run) / "model.keras")
    assert zipfile.is_zipfile(get_newest_checkpoint(run) / "model.keras")
    with pytest.raises(ValueError, match="may not contain a Lambda"):
        Agent.load(run)


class Scale(keras.Layer):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, x):
        return x * self.factor


class IncompleteConfigLayer(Scale):
    def get_config(self):
        return {}


def test_fit_rejects_unserializable_layer_before_training(tmp_path):
    agent = create_small_agent(model=DuelingQModel(2, IncompleteConfigLayer(3.0)))
    with pytest.raises(ValueError, match=r"(?s)does not survive saving.*get_config\(\)"):
        agent.fit(run_dir=tmp_path / "run")
    assert agent.steps == 0 and not (tmp_path / "run").exists()
    with pytest.warns(UserWarning, match="save.. will fail"):
        agent.fit(8, verbose=0)


def test_load_restores_custom_objects_and_optimizer(tmp_path):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.01, 10, 0.5)
    model, optimizer = DuelingQModel(2, Scale(3.0)), keras.optimizers.Adam(schedule)
    (agent := train_small_agent(steps=200, model=model, optimizer=optimizer)).save(tmp_path)
    with pytest.raises(ValueError, match="custom_objects=.'Scale'"):
        Agent.load(tmp_path)
    loaded = Agent.load(tmp_path, custom_objects={"Scale": Scale})
    assert_arrays_equal(get_state_arrays(loaded), get_state_arrays(agent))
    assert loaded.fit(40, verbose=0).history["learning_rate"] == [pytest.approx(0.01 * 0.5**3.5)]


def test_load_overrides_apply_without_modifying_run(run, tmp_path):
    before = sorted(run.rglob("*"))
    changes = {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05, "num_envs": 2}
    agent = Agent.load(run, learning_rate=3e-5, prioritized=False, batch_size=8, **changes)
    logs = agent.fit(100, verbose=0).history
    assert (logs["epsilon"], logs["step"]) == ([0.05], [500])
    assert logs["learning_rate"] == [pytest.approx(3e-5)]
    with pytest.raises(ValueError, match="other settings"):
        agent.fit(100, run_dir=run)
    with pytest.raises(FileExistsError, match="does not continue"):
        agent.save(run)
    assert sorted(run.rglob("*")) == before
    agent.fit(100, run_dir=tmp_path / "tuned", verbose=0)
    assert Agent.load(tmp_path / "tuned", prioritized=True).update()["loss"] > 0


@pytest.mark.parametrize(
    "override",
    [
        {"dueling": False},
        {"buffer_size": 999},
        {"noop_max": 1},
        {"exploration_steps": 9, "exploration_initial_eps": 0.5},
    ],
)
def test_load_rejects_ineffective_overrides(run, override):
    with pytest.raises(ValueError, match="would have no effect"):
        Agent.load(run, **override)


def test_load_rejects_incompatible_spaces(run):
    with pytest.raises(ValueError, match="was made for observations"):
        Agent.load(run, env="Acrobot-v1")


def test_format_1_fixture_loads_and_resumes(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "format_1"
    run = shutil.copytree(fixture / "run", tmp_path / "run")
    expected = json.loads((fixture / "expected.json").read_text())
    agent = Agent.load(run)
    assert (agent.steps, agent.updates) == (400, 75) and len(agent._state.replay) == 400
    assert int(agent._state.optimizer.keras_optimizer.iterations) == 75
    np.testing.assert_allclose(agent.q_values(expected["observation"]), expected["q_values"], 1e-5)
    assert Agent.load(run, best=True).evaluate(1).mean > 0
    assert agent.fit(verbose=0).history["step"] == [600, 800, 1_000]


def test_policy_only_save_acts_identically_and_resumes(tmp_path):
    agent = train_small_agent(steps=600)
    agent.save(policy := tmp_path / "policy", policy_only=True)
    assert {path.name for path in policy.glob("checkpoints/*/*")} == {
        "checkpoint.json",
        "model.keras",
    }
    loaded = Agent.load(policy)
    assert loaded.evaluate(3).to_json() == agent.evaluate(3).to_json()
    target_weights = loaded._state.target_network.get_state()
    np.testing.assert_array_equal(
        target_weights["model.value_head:0"], agent.model.value_head.kernel
    )
    rates = [one.fit(verbose=0).history["learning_rate"][-1] for one in (agent, loaded)]
    assert (
        loaded.steps == 1_000
        and loaded.updates > 125
        and max(rates) < 0.3 * agent.config.learning_rate
    )


def test_policy_only_save_never_replaces_full_checkpoint(tmp_path):
    agent = create_small_agent()
    agent.fit(8, run_dir=tmp_path / "run", verbose=0)
    agent.save(tmp_path / "whole")
    for name in "run", "whole":
        with pytest.raises(FileExistsError, match="elsewhere"):
            agent.save(tmp_path / name, policy_only=True)
