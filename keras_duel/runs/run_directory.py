"""The files of a run directory, and its write lock."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_duel.compilation.network import Execution
from keras_duel.learners.state import TrainingState
from keras_duel.losses.td_loss import TDLoss
from keras_duel.replay.factory import estimate_replay_bytes
from keras_duel.runs.checkpoint import list_checkpoints
from keras_duel.runs.description import find_unused_settings
from keras_duel.runs.record import AgentRecord
from keras_duel.runs.tables import EPISODES_FILE, METRICS_FILE
from keras_duel.utils.files import acquire_lock, wrap_read_errors, write_atomically, write_json
from keras_duel.utils.versions import get_versions

RUN_FILE, BEST_MODEL, BEST_SCORE = "run.json", "best.keras", "best.json"


@contextlib.contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Creates and locks a directory in which no file of another origin would be overwritten."""
    if directory.exists() and not directory.is_dir():
        raise FileExistsError(
            f"{directory} must be a directory, and is a file. Choose another path."
        )
    if not list_checkpoints(directory) and (conflicts := _find_conflicting_files(directory)):
        raise FileExistsError(
            f"{directory} contains {conflicts[0].name} but no keras_duel checkpoint, and a new run "
            "would overwrite it. Choose another directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory):
        yield


def _find_conflicting_files(directory: Path) -> list[Path]:
    """Ignores the run.json of a run that was killed before its first checkpoint."""
    if (run_file := directory / RUN_FILE).exists() and b'"keras-duel"' not in run_file.read_bytes():
        return [run_file]
    paths = [directory / name for name in (BEST_MODEL, BEST_SCORE, METRICS_FILE, EPISODES_FILE)]
    return [*directory.glob("checkpoints/[!.]*"), *filter(Path.exists, paths)]


def check_disk_space(directory: Path, state: TrainingState, steps: int) -> None:
    """Requires space for two replay buffers: the old one stays until the new one is complete."""
    variable_bytes = 4 * 5 * state.model.count_params() * (state.config.keep_checkpoints + 1)
    fill_fraction = min(2 * steps / state.config.buffer_size, 1)  # A step takes up to two rows.
    required = (
        2 * fill_fraction * estimate_replay_bytes(state.config, state.env_spec) + variable_bytes
    )
    reusable = sum(path.stat().st_size for path in directory.glob("checkpoints/*/*"))
    if (available := shutil.disk_usage(directory).free + reusable) < required:
        raise OSError(
            f"Checkpoints in {directory} will need {required / 2**30:.2f} GiB of disk space, and "
            f"{available / 2**30:.2f} GiB are available. Free some space, choose another directory "
            "or lower buffer_size."
        )


def write_run_file(
    directory: Path, record: AgentRecord, loss: TDLoss | None, execution: Execution
) -> None:
    unused = find_unused_settings(record, loss)
    content = record.model_dump(exclude={"interface": True, "config": unused}) | {
        "execution": execution._asdict(),
        "versions": get_versions(),
    }
    write_json(directory / RUN_FILE, content)


def save_if_best(directory: Path, model: keras.Model, score: dict[str, Any]) -> None:
    if (directory / BEST_SCORE).exists():
        with wrap_read_errors(directory / BEST_SCORE):
            if json.loads((directory / BEST_SCORE).read_bytes())["mean"] > score["mean"]:
                return
    with write_atomically(directory / BEST_MODEL) as temporary_path:
        model.save(temporary_path)
    write_json(directory / BEST_SCORE, score)
