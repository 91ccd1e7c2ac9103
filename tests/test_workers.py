"""Environments in worker processes and on Ray: the same run, and what happens when they fail."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

from keras_duel import Agent, ExplorationStrategy
from keras_duel.utils.ray_session import confine_to_this_machine
from tests.support import (
    ROOT,
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    read_column,
    train_small_agent,
)
from tests.worker_envs import Dispatch, SimulatorError


def train_and_describe(env, split=(), **settings):
    """Returns the training state, and the scores of an evaluation with random actions."""
    with contextlib.closing(create_small_agent(env, eval_epsilon=0.2, **settings)) as agent:
        for steps in *split, None:
            agent.fit(steps, verbose=0)
        return get_state_arrays(agent) | {"returns": agent.evaluate(7).returns}


def find_workers():
    return [x for x in psutil.Process().children() if "process_main" in " ".join(x.cmdline())]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Boltzmann(ExplorationStrategy):
    def select_actions(self, q_values, action_masks, env_indices, step):
        scores = q_values + self.rng.gumbel(size=q_values.shape)
        return np.where(action_masks, scores, -np.inf).argmax(axis=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_envs": 5, "noisy_nets": True, "frame_stack": 2},
        {"num_envs": 12, "adaptive_num_envs": True, "exploration_steps": None},
        {"num_envs": 4, "exploration": Boltzmann()},
    ],
    ids=["noisy", "adaptive", "own exploration"],
)
def test_seed_gives_the_same_run_on_any_number_of_workers(settings):
    expected = train_and_describe(Dispatch, **settings)
    # Random delays let the workers run out of step.
    actual = train_and_describe(lambda: Dispatch(0.003), [330], num_workers=3, **settings)
    assert_arrays_equal(actual, expected)
    assert not find_workers()


def test_atari_run_is_the_same_in_workers():
    settings = {"num_envs": 3, "total_steps": 750, "learning_starts": 700, "eval_max_steps": 20}
    runs = [train_and_describe("ALE/Breakout-v5", num_workers=n, **settings) for n in (0, 2)]
    assert_arrays_equal(*runs)
    assert runs[0]["terminal"].sum() > 5


def test_run_resumes_on_another_placement(tmp_path):
    arrays = []
    for first, second in (0, 0), (2, 0), (0, 1):
        directory = tmp_path / f"{first}-{second}"
        with contextlib.closing(create_small_agent(num_envs=4, num_workers=first)) as agent:
            agent.fit(400, run_dir=directory, verbose=0)
        assert Agent.load(directory).config.num_workers == 0
        with contextlib.closing(Agent.load(directory, num_workers=second)) as agent:
            agent.fit(verbose=0)
            arrays.append(get_state_arrays(agent))
        assert read_column(directory / "metrics.csv", "step")[-1] == 1_000
    assert_arrays_equal(arrays[0], arrays[1])
    assert_arrays_equal(arrays[0], arrays[2])


def test_slow_environment_does_not_hold_up_the_others(tmp_path):
    """The first environment to step blocks until another has taken five steps."""

    class Gated(gym.Wrapper):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.step_count == 5:
                (tmp_path / "open").touch()
            with contextlib.suppress(FileExistsError):
                (tmp_path / "claimed").touch(exist_ok=False)
                deadline = time.monotonic() + 30
                while not (tmp_path / "open").exists():
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
            return super().step(action)

    agent = create_small_agent(lambda: Gated(Dispatch()), num_envs=2, num_workers=2)
    with contextlib.closing(agent):
        agent.fit(40, verbose=0)
    assert agent.steps == 40


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"num_envs": 2, "num_workers": 3}, "at most num_envs, which is 2"),
        ("CartPole-v1", {"ray_address": "auto"}, "num_workers is 0"),
        (Dispatch(), {"num_workers": 1}, "from an id or a function"),
    ],
)
def test_invalid_placement_is_rejected(env, settings, message):
    with pytest.raises(ValueError, match=message):
        Agent(env, **settings)


def test_unpicklable_factory_is_rejected():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="must be picklable"):
        train_small_agent(lambda: lock and Dispatch(), num_workers=1)


def test_exception_arrives_with_its_traceback_and_the_run_is_saved(tmp_path):
    agent = create_small_agent(
        lambda: Dispatch(raise_at=150), num_envs=2, num_workers=2, eval_interval=0
    )
    with contextlib.closing(agent):
        with pytest.raises(SimulatorError, match="the solver failed") as caught:
            agent.fit(run_dir=tmp_path, verbose=0)
        assert 'worker_envs.py", line' in caught.value.__notes__[0]
        assert 200 <= Agent.load(tmp_path).steps == agent.steps < 300
        with contextlib.suppress(SimulatorError):  # The other worker may not have got so far.
            agent.fit(verbose=0)
        agent.fit(verbose=0)
    assert agent.steps == 1_000


def test_dead_worker_is_replaced_and_its_episodes_are_truncated(tmp_path):
    agent = create_small_agent(
        lambda: Dispatch(die_at=203), num_envs=2, num_workers=2, eval_interval=0
    )
    with contextlib.closing(agent):
        history = agent.fit(run_dir=tmp_path, verbose=0).history
        scores = agent.evaluate(24).returns
    assert history["worker_restarts"][0] == 0 and history["worker_restarts"][-1] == 4
    assert agent.steps == len(agent._state.replay) == 1_000
    # Dispatch never truncates, so each truncated episode was cut.
    assert (tmp_path / "episodes.csv").read_text().count("True") == 4
    storage = agent._state.replay.storage
    rows = np.flatnonzero(storage.valid_mask)
    # The last element counts an episode's steps, so no transition may span a restart.
    times = [storage.frames[1][x].ravel() for x in (rows, storage.get_next_indices(rows))]
    np.testing.assert_array_equal(times[0] + 1, times[1])
    local = Agent.load(tmp_path, env=Dispatch)
    np.testing.assert_array_equal(scores, local.evaluate(24).returns)


def test_worker_that_keeps_dying_stops_the_run(tmp_path):
    agent = create_small_agent(lambda: Dispatch(die_at=3), num_envs=1, num_workers=1)
    with contextlib.closing(agent), pytest.raises(RuntimeError, match=r"died 6 times.*signal 9"):
        agent.fit(run_dir=tmp_path, verbose=0)
    assert Agent.load(tmp_path).steps == 12


def test_environment_that_is_slow_to_close_is_closed(tmp_path):
    class SlowToClose(gym.Wrapper):
        def close(self):
            time.sleep(2.5)
            with (tmp_path / str(os.getpid())).open("a") as file:
                file.write("closed ")

    agent = create_small_agent(lambda: SlowToClose(Dispatch()), num_envs=1, num_workers=1)
    agent.fit(10, verbose=0)
    (worker,) = find_workers()
    agent.evaluate(1)
    agent.close()
    assert (tmp_path / str(worker.pid)).read_text() == "closed closed "


UNGUARDED_SCRIPT = """
import os, subprocess, sys, time
import gymnasium as gym
import keras_duel as kd

class Own(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.step_count = 0

    def step(self, action):
        assert "tensorflow" not in sys.modules
        self.step_count += 1
        if self.step_count == 20:
            simulator = subprocess.Popen(["sleep", "600"])
            os.write(1, f"{os.getpid()} {simulator.pid} ".encode())
            time.sleep(600)
        return super().step(action)

gym.register("Own-v0", "__main__:Own")
kd.Agent(eval(sys.argv[1]), num_envs=1, num_workers=1).fit(run_dir="run", verbose=0)
"""


@pytest.mark.parametrize(
    ("env", "signal_number"), [("lambda: Own()", signal.SIGINT), ("'Own-v0'", signal.SIGKILL)]
)
def test_signal_leaves_no_process_although_an_environment_hangs(env, signal_number, tmp_path):
    (tmp_path / "train.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "train.py", env]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
    ) as script:
        processes = [psutil.Process(int(x)) for x in os.read(script.stdout.fileno(), 99).split()]
        os.killpg(script.pid, signal_number)

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    assert len(processes) == 2
    wait_until(lambda: not any(map(is_running, processes)), timeout=30)
    assert Agent.load(tmp_path / "run").steps == (19 if signal_number == signal.SIGINT else 0)


def test_commands_take_workers(command, tmp_path):
    command("train CartPole-v1 --run-dir r --total-steps 200 --num-workers 1 --learning-starts 200")
    assert "worker_restarts" in (tmp_path / "r/metrics.csv").read_text()
    command("evaluate r --episodes 20 --num-workers 2 --output workers.json")
    scores = [json.loads((tmp_path / x).read_text()) for x in ("workers.json", "r/evaluation.json")]
    assert scores[0]["returns"] == scores[1]["returns"]


def test_ray_gives_the_same_run_and_survives_a_dead_node(monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    options = {"num_cpus": 0, "object_store_memory": 100 << 20}
    with contextlib.ExitStack() as stack:
        stack.enter_context(confine_to_this_machine())
        cluster = Cluster(True, head_node_args=options | {"include_dashboard": False})
        stack.callback(cluster.shutdown)
        node = cluster.add_node(**options)
        assert cluster.address.startswith("127.")
        agent = create_small_agent(Dispatch, num_envs=4, num_workers=2, ray_address=cluster.address)
        stack.callback(agent.close)
        agent.fit(600, verbose=0)
        expected = train_small_agent(Dispatch, 600, num_envs=4)
        assert_arrays_equal(get_state_arrays(agent), get_state_arrays(expected))
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for _ in range(10):  # Ray does not promise to use both nodes.
            if workers := [x for x in raylet.children() if "_RayWorker" in " ".join(x.cmdline())]:
                break
            agent.close()
            agent.fit(4, verbose=0)
        cluster.remove_node(node, allow_graceful=False)
        # They would outlive their raylet for longer than the run lasts.
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        assert agent.fit(verbose=0).history["worker_restarts"][-1] >= 1
        assert agent.steps >= 1_000
