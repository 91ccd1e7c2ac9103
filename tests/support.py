"""What several test files share."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from keras_duel import Agent
from keras_duel.networks.traversal import find_variables
from keras_duel.utils.stateful import encode_state

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = str(Path(sys.executable).with_name("keras-duel"))
SMALL_SETTINGS = {
    "seed": 0,
    "learning_starts": 100,
    "batch_size": 16,
    "buffer_size": 2_000,
    "stream_units": 16,
    "exploration_steps": 500,
    "total_steps": 1_000,
    "log_interval": 200,
}


def create_small_agent(env="CartPole-v1", **changes):
    settings = SMALL_SETTINGS | changes
    if "model" in changes:
        del settings["stream_units"]
    if "exploration" in changes:
        del settings["exploration_steps"]
    return Agent(env, **settings)


def train_small_agent(env="CartPole-v1", steps=None, **changes):
    agent = create_small_agent(env, **changes)
    agent.fit(steps, verbose=0)
    return agent


def get_state_arrays(agent):
    """The agent's weights and checkpointed state, as named arrays."""
    state = agent._state
    arrays = {name: variable.numpy() for name, variable in find_variables(agent.model).items()}
    scalars = encode_state(state.get_state(), arrays), state.replay.storage.added_row_count
    return arrays | state.replay.get_arrays() | {"scalars": np.array(repr(scalars))}


def assert_arrays_equal(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name, strict=True)


def run_python(code, *arguments, cwd=ROOT, **environment):
    """Runs code in a fresh process and returns what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def read_column(path, name):
    with path.open(encoding="utf-8-sig") as file:
        return [float(row[name] or "nan") for row in csv.DictReader(file)]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*.*") if path.is_file()}
