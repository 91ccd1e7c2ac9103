"""Writes and reads checkpoints, in the format that docs/runs.md describes."""

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import keras
import numpy as np

from keras_duel.learners.state import TrainingState
from keras_duel.networks.divergence import check_finite_weights
from keras_duel.replay.saved_states import sample_saved_observations
from keras_duel.runs import migrations, model_file
from keras_duel.runs.record import FORMAT, AgentRecord, CheckpointRecord
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.files import (
    rename_with_retry,
    sync_to_disk,
    wrap_read_errors,
    wrap_write_errors,
    write_json,
)
from keras_duel.utils.stateful import decode_state, encode_state

RECORD, MODEL, VARIABLES, REPLAY = "checkpoint.json", "model.keras", "variables.npz", "replay.npz"
_POLICY_COMPONENTS = "progress", "action_rng"
_CHUNK_BYTES = 32 << 20


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the complete checkpoints of a run or a saved agent, oldest first."""
    # Another program's numbered directories must never be listed, because they would be pruned.
    paths = [path for path in directory.glob("checkpoints/*") if path.name.isdecimal()]
    paths = [path for path in paths if (path / RECORD).exists() or (path / VARIABLES).exists()]
    return sorted(paths, key=lambda path: int(path.name))


def write_checkpoint(
    directory: Path, state: TrainingState, agent_record: AgentRecord, keep_count: int, **fields: Any
) -> None:
    """Adds a checkpoint atomically, then prunes. The caller holds the lock.

    `fields` are those of `CheckpointRecord` that do not follow from `state`.
    """
    check_finite_weights(state.model)
    arrays: dict[str, Any] = {}
    components = state.get_state()
    if fields["policy_only"]:
        components = {name: components[name] for name in _POLICY_COMPONENTS}
    record = CheckpointRecord(
        **dict(agent_record),
        **fields,
        replay_row_count=state.replay.storage.added_row_count,
        state=encode_state(components, arrays),
    )
    previous, staging = list_checkpoints(directory), directory / "checkpoints" / ".draft"
    destination = staging.with_name(f"{int(previous[-1].name) + 1 if previous else 1:06}")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with wrap_write_errors(destination):
            staging.mkdir(parents=True)
            state.model.save(staging / MODEL)
            if not record.policy_only:
                np.savez(staging / VARIABLES, allow_pickle=False, **arrays)
                chunks: dict[str, Any] = dict(_split_into_chunks(state.replay.get_arrays()))
                np.savez(staging / REPLAY, allow_pickle=False, **chunks)
            write_json(staging / RECORD, record.model_dump())
            for path in *staging.iterdir(), staging:
                sync_to_disk(path)
            rename_with_retry(staging, destination)
            sync_to_disk(staging.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    for age, path in enumerate(reversed(previous), start=1):
        # On Windows a reader blocks this; the next checkpoint tries again.
        with contextlib.suppress(PermissionError):
            (path / REPLAY).unlink(missing_ok=True)
            if age >= keep_count:
                shutil.rmtree(path.rename(staging))


def _split_into_chunks(arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields views named by their first row, so that loading needs little extra memory."""
    for name, array in arrays.items():
        row_count = max(_CHUNK_BYTES // max(array[:1].nbytes, 1), 1)
        for start in range(0, len(array), row_count):
            yield f"{name}.{start}", array[start : start + row_count]


class CheckpointReader(contextlib.ExitStack):
    """Keeps one checkpoint's files open, so that a live run may prune it during the read."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            self._open_files(path)
            file = self._get_file(RECORD)
            with wrap_read_errors(self.path / RECORD):
                content = json.loads(file.read())
                if content["format"] <= FORMAT:
                    self.record = CheckpointRecord(**migrations.migrate_record(content))
                    return
            raise ValueError(
                f"{self.path} has format {content['format']}, and this version of keras_duel "
                f"reads up to {FORMAT}. Upgrade keras_duel."
            )
        except BaseException:
            self.close()
            raise

    def _open_files(self, path: Path) -> None:
        self.is_newest = not (path / RECORD).exists()
        while True:
            if not (paths := list_checkpoints(path) if self.is_newest else [path]):
                raise FileNotFoundError(
                    f"{path} contains no checkpoint. Pass a run directory, or one written by "
                    "agent.save()."
                )
            self.path = paths[-1]
            self._files: dict[str, BinaryIO] = {}
            for name in REPLAY, RECORD, MODEL, VARIABLES:
                with contextlib.suppress(FileNotFoundError):
                    self._files[name] = self.enter_context((self.path / name).open("rb"))
            # Files disappear when a live run has just written a newer checkpoint.
            is_final = len(self._files) == 4 or not self.is_newest
            if is_final or list_checkpoints(path)[-1:] == [self.path]:
                break

    def _get_file(self, name: str) -> BinaryIO:
        with wrap_read_errors(self.path / name):
            if name not in self._files:
                raise FileNotFoundError("no such file")
        return self._files[name]

    def load_model(self, custom_objects: dict[str, Any] | None) -> keras.Model:
        return model_file.load_model(self._get_file(MODEL), custom_objects)

    def sample_observations(
        self, env_spec: EnvironmentSpec, max_count: int
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Returns observations and masks from the saved replay buffer; none if it is missing."""
        if REPLAY not in self._files:
            return env_spec.observations.generate_examples(0), None
        with wrap_read_errors(self.path / REPLAY), np.load(self._files[REPLAY]) as chunks:
            return sample_saved_observations(chunks, env_spec, max_count)

    def restore(
        self, state: TrainingState, replay: bool = True, exclude: Collection[str] = ()
    ) -> None:
        """Restores every component but the model's weights and those named in `exclude`."""
        record = self.record
        if record.policy_only:
            saved = decode_state({name: record.state[name] for name in _POLICY_COMPONENTS}, {})
            state.set_state(state.get_state() | saved)
        else:
            file = self._get_file(VARIABLES)
            with wrap_read_errors(self.path / VARIABLES), np.load(file) as arrays:
                saved = decode_state(record.state, arrays)
                migrations.migrate_variables(record.format, saved, arrays, state)
                initial = state.get_state()
                state.set_state(saved | {name: initial[name] for name in exclude})
        if replay and REPLAY in self._files:
            with wrap_read_errors(self.path / REPLAY), np.load(self._files[REPLAY]) as chunks:
                state.replay.load_chunks(record.replay_row_count, chunks)
        elif replay and self.is_newest and not record.policy_only:
            raise ValueError(
                f"{self.path / REPLAY} is missing or damaged. To continue without it, use "
                "Agent.load(..., replay=False)."
            )
        else:
            state.progress.first_update_step = state.progress.steps + state.config.learning_starts
