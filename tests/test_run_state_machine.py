"""Random sequences of calls by two agents on three directories lose no step and damage no run."""

import os
import signal
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from keras_duel import Agent
from tests.support import create_small_agent, read_column, read_files

AGENTS, DIRECTORIES = st.sampled_from([0, 1]), st.sampled_from(["a", "b", "c"])


def fail_epoch(kind):
    def on_epoch_end(*_):
        if kind == "signal":
            os.kill(os.getpid(), signal.SIGINT)
        elif kind == "exception":
            raise ZeroDivisionError

    return keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)


class RunDirectories(RuleBasedStateMachine):
    """`saved` holds the counts, weights and seed that each directory must contain."""

    def __init__(self):
        super().__init__()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.temporary = tempfile.TemporaryDirectory()
        self.root, self.saved = Path(self.temporary.name), {}
        self.agents = [create_small_agent(seed=seed, eval_interval=0) for seed in (0, 1)]

    def record_save(self, agent, directory):
        counts = agent.steps, agent.updates, len(agent._state.replay)
        if directory in self.saved:
            earlier_counts, _, seed = self.saved[directory]
            assert seed == agent.config.seed and all(np.greater_equal(counts, earlier_counts))
        self.saved[directory] = counts, agent.model.get_weights(), agent.config.seed

    @rule(index=AGENTS)
    def restart_script(self, index):
        self.agents[index] = create_small_agent(seed=index, eval_interval=0)

    @rule(
        index=AGENTS,
        name=st.none() | DIRECTORIES,
        steps=st.sampled_from([120, 240]),
        failure=st.sampled_from([None, None, "signal", "exception"]),
    )
    def fit(self, index, name, steps, failure):
        agent, before = self.agents[index], read_files(self.root)
        try:
            with warnings.catch_warnings(action="ignore"):
                agent.fit(
                    steps,
                    run_dir=name and self.root / name,
                    callbacks=[fail_epoch(failure)],
                    verbose=0,
                )
        except ValueError:
            assert read_files(self.root) == before
            return
        except KeyboardInterrupt, ZeroDivisionError:
            assert failure
        if directory := agent._parts.binding.directory:
            self.record_save(agent, directory)
        assert name is None or directory == self.root / name

    @rule(index=AGENTS, name=DIRECTORIES)
    def save(self, index, name):
        before = read_files(self.root)
        try:
            self.agents[index].save(self.root / name)
        except FileExistsError:
            assert self.root / name in self.saved and read_files(self.root) == before
        else:
            self.record_save(self.agents[index], self.root / name)

    @rule(
        index=AGENTS,
        data=st.data(),
        arguments=st.sampled_from(
            [{}, {}, {"gamma": 0.5}, {"total_steps": 2_000}, {"replay": False}]
        ),
    )
    def load(self, index, data, arguments):
        if self.saved:
            directory = list(self.saved)[data.draw(st.integers(0, len(self.saved) - 1))]
            self.agents[index] = Agent.load(directory, **arguments)
            assert self.agents[index].steps == self.saved[directory][0][0]

    def teardown(self):
        for directory, (counts, weights, _) in self.saved.items():
            agent = Agent.load(directory)
            assert (agent.steps, agent.updates, len(agent._state.replay)) == counts
            np.testing.assert_equal(agent.model.get_weights(), weights)
            if (directory / "metrics.csv").exists():
                steps = read_column(directory / "metrics.csv", "step")
                assert steps == sorted(set(steps))
        self.temporary.cleanup()


TestRunDirectories = RunDirectories.TestCase
TestRunDirectories.settings = settings(
    max_examples=int(os.environ.get("STATE_MACHINE_EXAMPLES", 6)),
    stateful_step_count=14,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
