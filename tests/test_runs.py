import json
import os
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks import kills
from keras_duel import Agent, DuelingQModel, StopAtReturn
from tests.environments import ConstantEnv, FaultInjectionWrapper
from tests.support import (
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    read_column,
    train_small_agent,
)


def test_run_directory_contents(tmp_path, capsys):
    agent = create_small_agent(checkpoint_interval=200, keep_checkpoints=2, learning_starts=200)
    history = agent.fit(run_dir=tmp_path).history
    metrics = tmp_path / "metrics.csv"
    assert read_column(metrics, "step") == history["step"] == [200, 400, 600, 800, 1_000]
    for name in "loss", "mean_q", "td_error", "grad_norm":
        assert np.isfinite(read_column(metrics, name)).tolist() == [False] + [True] * 4
    returns = read_column(tmp_path / "episodes.csv", "episode_return")
    assert len(returns) == history["episodes"][-1]
    assert history["episode_return"][-1] == pytest.approx(np.mean(returns[-20:]))

    described = json.loads((tmp_path / "run.json").read_text())
    assert (
        described["config"]["frame_stack"] == 1
        and described["versions"]["keras"] == keras.__version__
    )
    assert described["execution"] == {"compiler": "xla", "precision": "float32"}
    kept = sorted((tmp_path / "checkpoints").iterdir())
    assert [(path / "replay.npz").exists() for path in kept] == [False, True]
    best = json.loads((tmp_path / "best.json").read_text())["mean"]
    assert best == max(history["eval_return"]) == Agent.load(tmp_path, best=True).evaluate().mean

    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5 and "warming up" in lines[0] and "\x1b" not in "".join(lines)
    assert all(word in lines[1] for word in ("400/1,000", "return", "eps", "steps/s", "left"))


def test_run_directory_does_not_affect_training(tmp_path):
    agent = create_small_agent(checkpoint_interval=150)
    agent.fit(run_dir=tmp_path, verbose=0)
    assert_arrays_equal(
        get_state_arrays(agent), get_state_arrays(train_small_agent(checkpoint_interval=150))
    )


def test_rerun_continues_to_same_total(tmp_path):
    first = create_small_agent(seed=None)
    first.fit(400, run_dir=tmp_path, verbose=0)
    # Rows after the checkpoint, a torn last line, and what a spreadsheet does on saving.
    metrics = tmp_path / "metrics.csv"
    rows = metrics.read_text().splitlines()
    metrics.write_bytes(
        "\r\n".join([*rows, rows[-1].replace("400", "600", 1), "8"]).encode("utf-8-sig")
    )
    for _ in range(2):
        again = create_small_agent(seed=None)
        again.fit(800, run_dir=tmp_path, verbose=0)
        assert (again.steps, again.updates, again.config.seed) == (800, 175, first.config.seed)
    assert read_column(metrics, "step") == [200, 400, 600, 800]
    with pytest.raises(ValueError, match="does not continue"):
        first.fit(8)


def test_run_with_other_settings_is_not_overwritten(tmp_path):
    def with_torso(activation):
        return create_small_agent(
            model=DuelingQModel(2, keras.Sequential([keras.layers.Dense(4, activation)]))
        )

    with_torso("relu").fit(8, run_dir=tmp_path / "run", verbose=0)
    with_torso("relu").fit(16, run_dir=tmp_path / "run", verbose=0)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match="other settings: the model"):
        with_torso("tanh").fit(run_dir=tmp_path / "run")
    with pytest.raises(ValueError, match="gamma is 0.99 there and 0.5 here"):
        create_small_agent(gamma=0.5).fit(run_dir=tmp_path / "run")
    with pytest.raises(FileExistsError, match="does not continue"):
        create_small_agent().save(tmp_path / "run")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("name", ["metrics.csv", "run.json", "checkpoints/100/weights.h5"])
def test_foreign_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="would overwrite"):
        create_small_agent().fit(run_dir=tmp_path)


def test_second_process_is_rejected(tmp_path):
    code = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / ".lock"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(RuntimeError, match="Another process is writing"):
            create_small_agent().fit(run_dir=tmp_path)
        holder.communicate(b"\n")


def test_insufficient_disk_space_raises_before_training(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    agent = create_small_agent(buffer_size=10**7, total_steps=10**7)
    with pytest.raises(OSError, match="will need 0.88 GiB"):
        agent.fit(run_dir=tmp_path)
    assert agent.steps == 0


def test_sigint_saves_and_run_continues_identically(tmp_path):
    def interrupt(*result):
        os.kill(os.getpid(), signal.SIGINT)
        return result

    # A suite that was started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    agent = create_small_agent(
        FaultInjectionWrapper(ConstantEnv(7), 333, interrupt), eval_interval=0
    )
    with pytest.raises(KeyboardInterrupt):
        agent.fit(run_dir=tmp_path, verbose=0)
    assert 333 <= Agent.load(tmp_path).steps == agent.steps < 333 + 256
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    agent.fit(verbose=0)
    assert_arrays_equal(
        get_state_arrays(agent), get_state_arrays(train_small_agent(ConstantEnv(7)))
    )


def test_environment_exception_saves_run(tmp_path):
    agent = create_small_agent(
        FaultInjectionWrapper(ConstantEnv(7), 333, lambda *_: 1 / 0), eval_interval=0
    )
    with pytest.raises(ZeroDivisionError):
        agent.fit(run_dir=tmp_path, verbose=0)
    assert Agent.load(tmp_path).steps == 332


def test_sigterm_saves_before_exit(tmp_path):
    with kills.start_training(tmp_path, 10**7, 10**7) as process:
        process.terminate()
        assert "Stopped at step" in process.stdout.read()
    assert process.returncode == -signal.SIGTERM and Agent.load(tmp_path).steps > 0


def test_run_resumes_after_sigkill(tmp_path):
    assert kills.kill_and_resume(tmp_path, kills=3, seed=0) >= 1


def test_stock_keras_callbacks(tmp_path):
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path / "board", histogram_freq=1),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
        keras.callbacks.ModelCheckpoint(tmp_path / "latest.keras"),
        keras.callbacks.TerminateOnNaN(),
        keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=2, restore_best_weights=True),
    ]
    agent = create_small_agent(learning_starts=200, total_steps=9_000)
    history = agent.fit(run_dir=tmp_path / "run", callbacks=callbacks, verbose=0)
    assert isinstance(history, keras.callbacks.History) and history.epoch == [0, 1, 2, 3]
    assert history.history["learning_rate"] == pytest.approx([0.01, 0.005, 0.01 / 3, 0.0025])
    assert read_column(tmp_path / "log.csv", "loss")[1:] == history.history["loss"][1:]
    (events,) = (tmp_path / "board" / "train").iterdir()
    summaries = tf.compat.v1.train.summary_iterator(str(events))
    assert "epoch_mean_q" in {value.tag for event in summaries for value in event.summary.value}
    assert keras.saving.load_model(tmp_path / "latest.keras").num_actions == 2
    np.testing.assert_equal(
        Agent.load(tmp_path / "run").model.get_weights(), callbacks[-1].best_weights
    )
    assert agent.fit(200, verbose=0).history["step"] == [1_000]


def test_stop_at_return():
    agent = Agent("CartPole-v1", seed=0)
    scores = agent.fit(callbacks=[StopAtReturn(150)], verbose=0).history["eval_return"]
    assert max(scores[:-1], default=0) < 150 <= scores[-1] == agent.evaluate().mean
