"""The rule of ownership: an agent replaces only its own earlier state, and never with less."""

import contextlib
import itertools
import uuid
import zlib
from pathlib import Path

import keras

from keras_duel.agent.factories import create_training_state
from keras_duel.agent.parts import AgentParts
from keras_duel.networks.adapter import get_head
from keras_duel.networks.freezing import list_frozen_parts
from keras_duel.networks.traversal import find_variables
from keras_duel.runs import model_file
from keras_duel.runs.checkpoint import CheckpointReader, list_checkpoints, write_checkpoint
from keras_duel.runs.custom_objects import UnknownObjectError, reject_stored_code
from keras_duel.runs.journal import FitJournal
from keras_duel.runs.record import AgentRecord, Origin, compare_records
from keras_duel.runs.run_directory import RUN_FILE, lock_run_directory


def verify_serialization(parts: AgentParts) -> None:
    """Raises ValueError unless the user's components can be loaded again after a save."""
    if not parts.is_verified:
        reject_stored_code([parts.record.loss, parts.record.exploration])
        if parts.components.model is not None:
            model_file.check_round_trip(parts.state.model, parts.state.env_spec.observations)
    parts.is_verified = True


def _compute_weights_digest(model: keras.Model) -> list[int]:
    weight_ids = set(map(id, model.weights))
    return [
        zlib.crc32(v.numpy().tobytes())
        for v in find_variables(model).values()
        if id(v) in weight_ids
    ]


def compute_digest(parts: AgentParts) -> object:
    """Returns a value that changes whenever the run directory becomes outdated."""
    progress, model = parts.state.progress, parts.state.model
    last_call = [call.model_dump() for call in parts.binding.journal.calls[-1:]]
    counts = progress.steps, progress.updates, parts.record.config.total_steps
    return counts, last_call, _compute_weights_digest(model)


def save_agent(directory: Path, parts: AgentParts, policy_only: bool = False) -> None:
    """Adds a checkpoint to the agent's own run, or replaces its own earlier save."""
    verify_serialization(parts)
    binding, origin = parts.binding, None
    with lock_run_directory(directory):
        is_bound = (
            binding.directory is not None and binding.directory.resolve() == directory.resolve()
        )
        is_run = is_bound or (directory / RUN_FILE).exists()
        if list_checkpoints(directory):
            with CheckpointReader(directory) as newest:
                origin, is_run = newest.record.origin, is_run or newest.record.origin is not None
                _check_replaceable(directory, parts, newest, is_run, policy_only)
        # Added first, because the write may fail after the checkpoint has appeared.
        binding.own_ids.add(checkpoint_id := uuid.uuid4().hex)
        write_checkpoint(
            directory,
            parts.state,
            parts.record,
            keep_count=parts.state.config.keep_checkpoints if is_run else 1,
            id=checkpoint_id,
            base_id=binding.base_id,
            origin=(origin or binding.origin) if is_run else None,
            calls=binding.journal.calls if is_run else [],
            frozen=list_frozen_parts(parts.state.model),
            policy_only=policy_only,
        )
    if is_run:
        binding.latest_id = checkpoint_id
    if is_bound:
        binding.saved_digest = compute_digest(parts)


def _check_replaceable(
    directory: Path, parts: AgentParts, newest: CheckpointReader, is_run: bool, policy_only: bool
) -> None:
    saved = newest.record
    if policy_only and not saved.policy_only:
        raise FileExistsError(
            f"{directory} contains a complete agent, which policy_only=True would replace. Save "
            "elsewhere."
        )
    is_own = saved.id in parts.binding.own_ids
    if is_run and (not is_own or compare_records(parts.record, saved)):
        raise FileExistsError(
            f"{directory} contains a run that this agent does not continue. Save elsewhere."
        )
    if not is_own and not _is_reproduced(parts, newest):
        raise FileExistsError(
            f"{directory} contains a saved agent at step {saved.steps:,} that this agent does not "
            "continue. Save elsewhere, or delete that directory first."
        )


def _is_reproduced(parts: AgentParts, newest: CheckpointReader) -> bool:
    """Whether the agent has repeated the saved training: the same seeded script is run again."""
    saved, progress = newest.record, parts.state.progress
    if saved.base_id != parts.binding.base_id or compare_records(parts.record, saved):
        return False
    model = _load_if_same_architecture(parts, newest)
    if model is None or progress.steps < saved.steps or progress.updates < saved.updates:
        return False
    # Equal settings determine a run only in an environment, and with the built-in model.
    is_determined = (
        parts.source is not None and saved.model is None and progress.steps > saved.steps
    )
    return is_determined or _compute_weights_digest(model) == _compute_weights_digest(
        parts.state.model
    )


def _load_if_same_architecture(parts: AgentParts, newest: CheckpointReader) -> keras.Model | None:
    current = parts.state.model
    with contextlib.suppress(UnknownObjectError):
        model = newest.load_model(model_file.collect_custom_objects(current))
        if model_file.describe_architecture(model) == model_file.describe_architecture(current):
            return model
    return None


def create_sibling_directory(parent: Path) -> Path:
    """Creates the first of `parent-2`, `parent-3` and so on that does not exist."""
    for number in itertools.count(2):
        with contextlib.suppress(FileExistsError):
            (path := parent.with_name(f"{parent.name}-{number}")).mkdir()
            break
    return path


def attach_to_run(directory: Path, parts: AgentParts) -> bool:
    """Binds the agent to a locked directory. Returns whether it restored the state saved there.

    It does so when it is in the state from which that run started: the same script is run again.
    """
    binding, progress = parts.binding, parts.state.progress
    origin = Origin(checkpoint=binding.latest_id, steps=progress.steps, updates=progress.updates)
    if not list_checkpoints(directory):
        binding.directory, binding.origin, binding.saved_digest = directory, origin, None
        return False
    with CheckpointReader(directory) as newest:
        saved = newest.record
        is_own = saved.id in binding.own_ids
        record = parts.record if is_own else _adopt_saved_settings(parts, newest)
        differences = compare_records(record, saved)
        model = None if is_own or differences else _load_if_same_architecture(parts, newest)
        is_built_in = record.model is None and saved.model is None
        if differences or (model is None and not is_own and not is_built_in):
            raise ValueError(
                f"{directory} contains a run with other settings: "
                f"{'; '.join(differences or ['the model'])}. Use the same settings to continue it, "
                "or choose a new run directory."
            )
        if not is_own:
            if saved.origin != origin:
                raise ValueError(
                    f"{directory} contains a run at step {saved.steps:,} that this agent does not "
                    "continue. Load it with Agent.load(), or choose a new run directory."
                )
            if model is None:  # An earlier release's defaults gave it other layers.
                model = network = newest.load_model(None)
            elif get_head(network := parts.state.model):
                network.adopt_defaults(model)
            components = parts.components._replace(model=network)
            config = record.config.replace(**parts.state.config.get_execution_settings())
            state = create_training_state(config, parts.state.env_spec, components)
            newest.restore(state)
            model_file.copy_weights(model, state.model)
            parts.state, parts.record = state, record
            binding.journal = FitJournal(saved.calls, lag=saved.steps - origin.steps)
            binding.own_ids.add(saved.id)
            is_extended = record.config.total_steps != saved.config.total_steps
            binding.saved_digest = None if is_extended else compute_digest(parts)
        elif binding.directory != directory:
            binding.saved_digest = None
    binding.directory, binding.latest_id, binding.origin = (
        directory,
        saved.id,
        saved.origin or origin,
    )
    return not is_own


def _adopt_saved_settings(parts: AgentParts, newest: CheckpointReader) -> AgentRecord:
    """Takes the run's defaults, its seed instead of a random one, and its extended total."""
    config, saved = parts.record.config, newest.record
    names = [name for name in parts.record.default_settings if name in saved.default_settings]
    if parts.has_random_seed:
        names.append("seed")
    if saved.has_passed(config.total_steps):
        names.append("total_steps")
    return parts.record.replace(config=config.replace(**saved.config.model_dump(include={*names})))
