"""Builds an agent's parts from a checkpoint."""

from pathlib import Path
from typing import Any, NoReturn

import keras

from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.agent.builder import require_tensorflow
from keras_duel.agent.config_resolution import resolve_overrides
from keras_duel.agent.factories import Components, create_training_state
from keras_duel.agent.memory_estimate import check_memory
from keras_duel.agent.parts import AgentParts, RunBinding
from keras_duel.agent.persistence import compute_digest
from keras_duel.envs.source import EnvLike, create_override_source
from keras_duel.losses.td_loss import TDLoss
from keras_duel.networks.freezing import set_frozen_parts
from keras_duel.networks.traversal import find_variables
from keras_duel.runs import model_file
from keras_duel.runs.checkpoint import RECORD, CheckpointReader
from keras_duel.runs.custom_objects import UnknownObjectError, deserialize_component
from keras_duel.runs.journal import FitJournal
from keras_duel.runs.record import AgentRecord, CheckpointRecord, SerializedObject, compare_records
from keras_duel.runs.run_directory import BEST_MODEL, RUN_FILE
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.files import wrap_read_errors
from keras_duel.utils.stateful import State


class _UnknownComponent(TDLoss, ExplorationStrategy):
    """Replaces a loss or strategy whose class is unknown, so the policy can still be used."""

    def __init__(self, error: UnknownObjectError) -> None:
        self._error = error
        self._state: State = {}

    def _raise_error(self, *_: Any) -> NoReturn:
        raise self._error

    __call__ = reset = select_actions = _raise_error  # type: ignore[assignment]

    def get_state(self) -> State:
        return self._state

    def set_state(self, state: State) -> None:
        self._state = state


def restore_agent(
    path: Path,
    env: EnvLike | None,
    custom_objects: dict[str, Any] | None,
    best: bool,
    replay: bool,
    overrides: dict[str, Any],
) -> AgentParts:
    """Implements `Agent.load`, which documents the arguments."""
    require_tensorflow()
    with CheckpointReader(path) as checkpoint:
        saved, source = checkpoint.record, None
        with wrap_read_errors(checkpoint.path / RECORD):
            env_spec = EnvironmentSpec.from_json(saved.interface)
        will_train = replay and not saved.policy_only
        components = Components(
            _load_best_model(path, custom_objects)
            if best
            else checkpoint.load_model(custom_objects),
            deserialize_component(saved.optimizer, custom_objects),
            _load_component(saved.loss, custom_objects, will_train),
            _load_component(saved.exploration, custom_objects, will_train),
        )
        _configure_components(components, saved)
        if env is not None:
            source = create_override_source(env, saved.env.id, saved.config.replace(**overrides))
            env_spec.check_compatible(*source.spaces)
        config = resolve_overrides(saved, source, components, overrides)
        if source is not None:
            if source.describe().id != saved.env.id and "env_kwargs" not in overrides:
                config = config.replace(env_kwargs={})
            source.configure(config)
        if will_train:
            check_memory(config, env_spec, components.model)
        state = create_training_state(config, env_spec, components, with_replay=will_train)
        exclude = ["replay", "exploration", "action_rng"] * (config.seed != saved.config.seed)
        exclude += ["target_network"] * best
        # A user's strategy may keep state for each environment.
        exclude += ["exploration"] * bool(
            saved.exploration and config.num_envs != saved.config.num_envs
        )
        checkpoint.restore(state, will_train, exclude)
    if overrides.keys() & {"learning_rate", "final_learning_rate_fraction"}:
        state.optimizer.apply_schedule(state.progress.scheduled_updates, force=True)
    changes = {"config": config, "env": source.describe() if source else saved.env}
    parts = AgentParts(state, AgentRecord.model_validate(dict(saved) | changes), components, source)
    parts.is_best = best
    parts.binding = binding = RunBinding(base_id=saved.id)
    if not best and (replay or saved.policy_only):
        binding.own_ids, binding.latest_id, binding.origin = {saved.id}, saved.id, saved.origin
    directory = checkpoint.path.absolute().parent.parent
    if checkpoint.path.parent.name == "checkpoints" and (
        saved.origin or (directory / RUN_FILE).exists()
    ):
        if binding.own_ids and checkpoint.is_newest and not compare_records(parts.record, saved):
            binding.directory, binding.journal = directory, FitJournal(saved.calls)
            is_extended = config.total_steps != saved.config.total_steps
            binding.saved_digest = None if is_extended else compute_digest(parts)
        else:
            binding.parent_directory = directory
    return parts


def _configure_components(components: Components, saved: CheckpointRecord) -> None:
    """Applies what Keras's own configs omit."""
    if saved.frozen is not None:
        set_frozen_parts(components.model, set(saved.frozen))
    if saved.weight_decay_exclusions and components.optimizer:
        variables = find_variables(components.model)
        excluded = [variables[name] for name in saved.weight_decay_exclusions]
        components.optimizer.exclude_from_weight_decay(var_list=excluded)


def _load_component(
    serialized: SerializedObject | None, custom_objects: dict[str, Any] | None, is_required: bool
) -> Any:
    try:
        return deserialize_component(serialized, custom_objects)
    except UnknownObjectError as error:
        if is_required:
            raise
        return _UnknownComponent(error)


def _load_best_model(path: Path, custom_objects: dict[str, Any] | None) -> keras.Model:
    if not (path / BEST_MODEL).exists():
        raise FileNotFoundError(
            f"{path} has no {BEST_MODEL}, which a run writes at its first evaluation. Load the "
            "latest policy, or train with a smaller eval_interval."
        )
    with (path / BEST_MODEL).open("rb") as file:
        return model_file.load_model(file, custom_objects)
