"""Signals, threads and forks."""

import copy
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from keras_duel import Agent
from tests.environments import ConstantEnv, FaultInjectionWrapper
from tests.support import create_small_agent, train_small_agent


@pytest.fixture(autouse=True)
def default_sigint_handler():
    # A suite that was started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def call_at_step(step_index, function):
    return FaultInjectionWrapper(
        ConstantEnv(7), step_index, lambda *result: (function(), result)[1]
    )


def send_sigint():
    os.kill(os.getpid(), signal.SIGINT)


def test_signal_interrupts_long_update_burst_and_loses_no_update(tmp_path):
    settings = {"train_interval": 100, "gradient_steps": 512 * 200, "eval_interval": 0}
    agent = create_small_agent(call_at_step(200, send_sigint), **settings)
    with pytest.raises(KeyboardInterrupt):
        agent.fit(200, run_dir=tmp_path, verbose=0)
    loaded = Agent.load(tmp_path)
    assert 0 < loaded.updates < settings["gradient_steps"]
    assert loaded.updates + loaded._state.progress.pending_updates == settings["gradient_steps"]


def test_ctrl_c_does_not_restore_earlier_weights(tmp_path):
    stopping = keras.callbacks.EarlyStopping(
        "step", mode="min", patience=99, restore_best_weights=True
    )
    agent = create_small_agent(call_at_step(650, send_sigint), eval_interval=0)
    with pytest.raises(KeyboardInterrupt):
        agent.fit(run_dir=tmp_path, callbacks=[stopping], verbose=0)
    assert not np.array_equal(
        Agent.load(tmp_path).model.get_weights()[-7], stopping.best_weights[-7]
    )


def test_ctrl_c_that_also_reaches_environment_workers_saves(tmp_path):
    """An `AsyncVectorEnv` raises its workers' KeyboardInterrupt again in this process."""

    def interrupt_worker():
        send_sigint()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_small_agent(call_at_step(51, interrupt_worker)).fit(run_dir=tmp_path, verbose=0)
    assert Agent.load(tmp_path).steps == 50


def test_interrupted_atari_evaluation_does_not_affect_next(monkeypatch):
    from ale_py.vector_env import AtariVectorEnv

    def interrupt(self):
        raise KeyboardInterrupt

    agent = create_small_agent("ALE/SpaceInvaders-v5", eval_epsilon=1.0, eval_max_steps=300)
    expected, emulator_ids = agent.evaluate(1).returns.tolist(), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            AtariVectorEnv, "recv", lambda self: emulator_ids.append(self) or interrupt(self)
        )
        agent.evaluate(1)
    recv = AtariVectorEnv.recv
    monkeypatch.setattr(
        AtariVectorEnv, "recv", lambda self: emulator_ids.append(self) or recv(self)
    )
    assert (
        agent.evaluate(1).returns.tolist() == expected and emulator_ids[0] is not emulator_ids[-1]
    )


@pytest.mark.parametrize("name", ["save", "evaluate", "update", "fit", "export"])
def test_call_from_another_thread_during_fit_is_rejected(tmp_path, name):
    futures, arguments = (
        [],
        [tmp_path] if name in ("save", "export") else [0 if name == "fit" else 1],
    )

    def call_in_thread():
        with ThreadPoolExecutor() as executor:
            futures.append(executor.submit(getattr(agent, name), *arguments))

    agent = create_small_agent(call_at_step(150, call_in_thread))
    agent.fit(200, verbose=0)
    assert f"{name}() was called while fit()" in str(futures[0].exception())


def test_concurrent_evaluations_are_rejected_and_concurrent_actions_are_right():
    has_started, may_continue = threading.Event(), threading.Event()
    agent = create_small_agent(
        lambda: call_at_step(1, lambda: has_started.set() or may_continue.wait(2))
    )
    with ThreadPoolExecutor() as executor:
        first = executor.submit(agent.evaluate, 1)
        has_started.wait(30)
        assert agent.act([1.0]) == np.argmax(agent.model(np.ones((1, 1))))
        with pytest.raises(RuntimeError, match="while evaluate"):
            agent.evaluate(1)
        may_continue.set()
    assert first.result().mean == 7


def test_callback_may_save_and_evaluate(tmp_path):
    scores = []
    agent = create_small_agent()
    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: (agent.save(tmp_path), scores.append(agent.evaluate(1).mean))
    )
    agent.fit(400, callbacks=[callback], verbose=0)
    assert Agent.load(tmp_path).steps == 400 and len(scores) == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
def test_forked_child_is_rejected_instead_of_hanging():
    agent = train_small_agent(steps=200)
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(5)
        try:
            agent.act(np.zeros(4))
        except RuntimeError as error:
            os._exit(42 * ("forked" in str(error)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 42


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy, copy.copy])
def test_pickle_and_copy_are_rejected(duplicate):
    with pytest.raises(TypeError, match=r"agent.save\(path\)"):
        duplicate(create_small_agent())
