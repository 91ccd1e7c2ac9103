"""Who may write to a directory, and where a rerun script ends."""

import contextlib
import errno
import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest

from keras_duel import Agent, DuelingQModel, StopAtReturn
from tests.environments import ConstantEnv, FaultInjectionWrapper
from tests.support import create_small_agent, read_column, read_files, train_small_agent

pytestmark = pytest.mark.filterwarnings("ignore:Saving to")
FLAGS = "--learning-starts 100 --batch-size 16 --stream-units 16 --episodes 0 --eval-interval 0"


@pytest.fixture
def run(tmp_path):
    create_small_agent(total_steps=400, eval_interval=0).fit(run_dir=tmp_path / "run", verbose=0)
    return tmp_path / "run"


def test_larger_total_steps_extends_run_in_place(run):
    Agent.load(run, total_steps=800).fit(verbose=0)
    assert (Agent.load(run).steps, Agent.load(run).config.total_steps) == (800, 800)
    original = create_small_agent(total_steps=400, eval_interval=0)
    original.fit(run_dir=run, verbose=0)
    assert original.steps == Agent.load(run).steps == 800


def test_command_line_resumes_and_extends_without_original_flags(command):
    command(f"train CartPole-v1 --run-dir run --total-steps 200 --gamma 0.9 {FLAGS}")
    command("train CartPole-v1 --run-dir run --total-steps 400 --episodes 0")
    command("train --run-dir run --total-steps 600 --episodes 0")
    assert (Agent.load("run").steps, Agent.load("run").config.gamma) == (600, 0.9)
    assert "gamma is 0.9 there" in command("train --run-dir run --gamma 0.5", status=1)


@pytest.mark.parametrize("arguments", [{"gamma": 0.5}, {"replay": False}])
def test_changed_agent_saves_to_new_directory(run, capsys, arguments):
    before = read_files(run)
    Agent.load(run, **arguments).fit(200)
    assert (run.parent / "run-2").exists() and str(run.parent / "run-2") in capsys.readouterr().out
    assert Agent.load(run.parent / "run-2").steps == 600 and read_files(run) == before


def test_fit_retries_failed_final_save(run, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    agent = Agent.load(run)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail)
        with pytest.raises(OSError, match="No space") as raised:
            agent.fit(200, verbose=0)
    agent.fit(verbose=0)
    assert Agent.load(run).steps == 600 and str(run) in str(raised.value)


def test_fit_saves_updates_made_outside_it(run):
    (agent := Agent.load(run)).update(64)
    agent.fit(verbose=0)
    assert Agent.load(run).updates == 75 + 64


@pytest.mark.parametrize(
    "case", ["other env", "other seed", "less training", "no run.json", "no replay"]
)
def test_save_never_replaces_other_work(run, tmp_path, case):
    path = run if case == "no run.json" else tmp_path / "saved"
    (run / "run.json").unlink()
    train_small_agent(steps=200).save(tmp_path / "saved")
    agent = {
        "other env": lambda: create_small_agent("Acrobot-v1"),
        "other seed": lambda: train_small_agent(steps=400, seed=1),
        "no replay": lambda: Agent.load(path, replay=False),
    }.get(case, create_small_agent)()
    before = read_files(path)
    with pytest.raises(FileExistsError, match="does not continue"):
        agent.save(path)
    assert read_files(path) == before


def test_save_replaces_own_state_and_that_of_same_seeded_script(tmp_path):
    train_small_agent(steps=200).save(tmp_path)
    train_small_agent(steps=200).save(tmp_path)
    (agent := Agent.load(tmp_path)).fit(200, verbose=0)
    agent.save(tmp_path)
    assert Agent.load(tmp_path).steps == 400


@pytest.mark.parametrize("observed_count", [0, 3])
def test_rerun_of_several_fit_calls_ends_at_same_total(tmp_path, observed_count):
    def run_script(call_count):
        agent, steps = create_small_agent(eval_interval=0, num_envs=20), []
        for _ in range(call_count):
            steps += agent.fit(190, run_dir=tmp_path, verbose=0).history.get("step", [])[-1:]
            for _ in range(observed_count):
                agent.observe(np.zeros(4), 0, 0, np.zeros(4), True, False)
        return steps

    run_script(3)
    expected = [200 * n + observed_count * (n - 1) for n in (1, 2, 3, 4)]
    assert run_script(4) == run_script(4) == expected and Agent.load(tmp_path).steps == expected[-1]


def test_rerun_after_early_stop_trains_no_further(tmp_path):
    def run_script(*callbacks):
        return create_small_agent().fit(run_dir=tmp_path, callbacks=callbacks, verbose=0).history

    first, *reruns = (run_script(StopAtReturn(1)) for _ in range(3))
    assert [x.get("step") for x in (first, *reruns)] == [[200]] * 3
    assert reruns[0]["eval_return"] == first["eval_return"]
    assert run_script()["step"] == [200, 400, 600, 800, 1_000]


def test_run_file_omits_settings_that_user_components_replace(tmp_path):
    agent = create_small_agent(
        model=DuelingQModel(2, stream_units=4), optimizer=keras.optimizers.SGD(0.5)
    )
    agent.fit(0, run_dir=tmp_path, verbose=0)
    described = json.loads((tmp_path / "run.json").read_text())
    assert not described["config"].keys() & {"optimizer", "learning_rate", "hidden_units"}
    assert described["optimizer"]["class_name"] == "SGD" and described["model"] == "DuelingQModel"


def test_every_evaluation_is_logged(tmp_path):
    create_small_agent(log_interval=600).fit(run_dir=tmp_path, verbose=0)
    scores = read_column(tmp_path / "metrics.csv", "eval_return")
    assert np.isfinite(scores).sum() == 5
    assert json.loads((tmp_path / "best.json").read_text())["mean"] == max(scores)


@pytest.mark.parametrize("as_factory", [False, True])
@pytest.mark.parametrize("change", [{"is_slippery": True}, {"max_episode_steps": 7}])
def test_other_environment_cannot_take_over_run(tmp_path, as_factory, change):
    def fit(**kwargs):
        def make():
            return gym.make("FrozenLake-v1", **{"is_slippery": False} | kwargs)

        create_small_agent(make if as_factory else make()).fit(0, run_dir=tmp_path, verbose=0)

    fit()
    fit()
    with pytest.raises(ValueError, match=f"other settings.*{next(iter(change))}"):
        fit(**change)


def test_unversioned_id_keeps_env_kwargs():
    agent = create_small_agent("FrozenLake", env_kwargs={"is_slippery": False})
    assert agent.evaluate(1, env="FrozenLake").protocol["env_kwargs"] == {"is_slippery": False}


def test_reward_beyond_float32_is_rejected_before_it_is_stored(tmp_path):
    env = FaultInjectionWrapper(ConstantEnv(5), 50, lambda o, _, *rest: (o, -1e39, *rest))
    agent = create_small_agent(env, eval_interval=0)
    with pytest.raises(ValueError, match="step 50: the reward must be finite"):
        agent.fit(60, run_dir=tmp_path, verbose=0)
    with pytest.raises(ValueError, match="reward must be finite"):
        agent.observe([1], 0, 1e39, [1], False, False)
    assert np.isfinite(Agent.load(tmp_path)._state.replay.storage.rewards).all()


def test_environment_crash_saves_only_updates_for_steps_taken(tmp_path):
    env = FaultInjectionWrapper(ConstantEnv(7), 133, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        create_small_agent(env, eval_interval=0).fit(run_dir=tmp_path, verbose=0)
    loaded, expected = Agent.load(tmp_path), train_small_agent(ConstantEnv(7), steps=132)
    assert (loaded.steps, loaded.updates) == (132, 8)
    np.testing.assert_equal(loaded.model.get_weights(), expected.model.get_weights())


def test_overwritten_row_keeps_initial_priority():
    """An iteration of 256 steps overwrites every row that it sampled."""
    agent = train_small_agent(ConstantEnv(7), steps=356, prioritized=True, buffer_size=200)
    sampler = agent._state.replay.sampler
    assert set(sampler._errors[sampler._errors > 0].tolist()) == {1}


@pytest.mark.parametrize(
    ("transform", "expected_steps"),
    [
        (lambda text: b"", [600]),
        (lambda text: text.replace(",", ";").replace(".", ",").encode(), [200, 400, 600]),
        (lambda text: text.replace(",", "\t").encode("utf-16"), [600]),
    ],
    ids=["emptied", "semicolons", "UTF-16"],
)
@pytest.mark.filterwarnings("ignore:.*was renamed to")
def test_edited_metrics_file_never_blocks_resume(run, transform, expected_steps):
    path = run / "metrics.csv"
    path.write_bytes(content := transform(path.read_text()))
    with contextlib.suppress(ValueError):
        Agent.load(run).fit(200, verbose=0)
    assert Agent.load(run).steps == 600 and read_column(path, "step") == expected_steps
    backups = [backup.read_bytes() for backup in run.glob("metrics.unreadable-*")]
    assert backups == [content] * content.startswith(b"\xff")


def test_tilde_is_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    create_small_agent().fit(0, run_dir="~/run", verbose=0)
    Agent.load("~/run").save("~/saved")
    assert os.listdir(tmp_path) == ["home"]  # noqa: PTH208


def test_rename_blocked_by_reader_is_retried(run, monkeypatch):
    """Windows raises PermissionError while another process has the path open."""
    attempts = []

    def block_first_attempt(rename):
        def run_rename(source, destination):
            attempts.append(source)
            if len(attempts) % 2:
                raise PermissionError(errno.EACCES, "The file is in use")
            return rename(source, destination)

        return run_rename

    monkeypatch.setattr(Path, "replace", block_first_attempt(Path.replace))
    with contextlib.suppress(PermissionError):
        Agent.load(run).fit(200, verbose=0)
    assert Agent.load(run).steps == 600


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Makes larger writes fail as on a full disk, in this process and its children."""
    import resource

    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)


def test_failed_writes_raise_and_keep_earlier_files(run, command, tmp_path, monkeypatch):
    command("play run --output out.mp4")
    video, agent = (tmp_path / "out.mp4").read_bytes(), Agent.load(run)
    monkeypatch.setattr(Agent, "load", lambda *_, **__: agent)  # It needs a temporary file.
    with limit_file_size(1_000):
        assert "out.mp4" in command("play run --output out.mp4", status=1)
        with pytest.raises(OSError, match="exported"):
            agent.export(tmp_path / "exported")
        with pytest.raises(OSError, match="saved"):
            agent.save(tmp_path / "saved")
    assert (tmp_path / "out.mp4").read_bytes() == video


def test_copied_run_is_independent(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    Agent.load(copy).fit(200, verbose=0)
    assert (Agent.load(run).steps, Agent.load(copy).steps) == (400, 600)
