"""Builds a new agent's parts from the arguments of its constructor."""

from typing import Any

import gymnasium as gym
import keras
import numpy as np

from keras_duel.actors.collector import create_replay_rows
from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.agent import keras_checks
from keras_duel.agent.config_resolution import ConfigRequest, resolve_config
from keras_duel.agent.factories import (
    Components,
    create_model,
    create_training_state,
    prepare_user_model,
)
from keras_duel.agent.memory_estimate import check_memory
from keras_duel.agent.parts import AgentParts
from keras_duel.config.settings import Config
from keras_duel.datasets.dataset import Dataset
from keras_duel.envs.pool import TimeStepBatch
from keras_duel.envs.source import EnvLike, EnvSource
from keras_duel.learners.state import TrainingState
from keras_duel.losses.td_loss import TDLoss
from keras_duel.replay.storage import UNKNOWN_GAP
from keras_duel.runs.custom_objects import serialize_component
from keras_duel.runs.record import AgentRecord
from keras_duel.specs.environment import DatasetDescription, EnvDescription, EnvironmentSpec


def require_tensorflow() -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(
            f"Agent and export need Keras's TensorFlow backend. Received: {backend}. Set "
            "KERAS_BACKEND=tensorflow before importing Keras. The models run on any backend."
        )


def build_agent(
    env: EnvLike | None,
    config: Config | str | None,
    components: Components,
    overrides: dict[str, Any],
    spaces: tuple[gym.Space, gym.Space] | None = None,
    masked: bool = False,
    dataset: Dataset | None = None,
) -> AgentParts:
    """Builds an agent for `env`, for `spaces` and `masked`, or from `dataset`."""
    require_tensorflow()
    if isinstance(components.optimizer, str):
        overrides = overrides | {"optimizer": components.optimizer}
        components = components._replace(optimizer=None)
    _validate_components(components)
    request, source = ConfigRequest.parse(config, overrides), None
    if dataset:
        spaces = dataset.observation_space, dataset.action_space
        masked = dataset.masked
    if spaces is None:
        source = EnvSource(env, request.create_config())  # type: ignore[arg-type]
        spaces = source.spaces
    row_count = dataset.step_count if dataset else 0
    config, default_names = resolve_config(request, spaces[0], source, components, row_count)
    if source is not None:
        source.configure(config)
        masked = source.detect_masks((config.seed or 0) % 2**30)
    env_spec = EnvironmentSpec(
        *spaces,
        masked=masked,
        frame_stack=config.frame_stack or 1,
        zero_padding=source is not None and source.default_stacking[1],
        table=dataset.schema if dataset else None,
    )
    if (model := components.model) is not None:
        prepare_user_model(model, env_spec, config)
        keras_checks.validate_model_output(model, env_spec)
        keras_checks.validate_compile_state(model, components.optimizer)
    check_memory(config, env_spec, model)
    is_atari = source is not None and source.is_atari_screen
    network = model or create_model(config, env_spec, is_atari)
    state = create_training_state(config, env_spec, components._replace(model=network))
    record = AgentRecord(
        env=source.describe() if source else EnvDescription(),
        config=config,
        default_settings=default_names,
        interface=env_spec.to_json(),
        optimizer=serialize_component(components.optimizer),
        loss=serialize_component(components.loss),
        exploration=serialize_component(components.exploration),
        model=model and type(model).__name__,
        weight_decay_exclusions=state.optimizer.weight_decay_exclusions,
    )
    if dataset:
        record = record.replace(dataset=_store_dataset(dataset, state))
    has_random_seed = request.settings.get("seed") is None
    return AgentParts(state, record, components, source, has_random_seed, is_verified=False)


def _store_dataset(dataset: Dataset, state: TrainingState) -> DatasetDescription:
    def store_chunk(steps: TimeStepBatch, actions: np.ndarray) -> None:
        state.replay.add(create_replay_rows(steps, actions, UNKNOWN_GAP, state.config))

    description = dataset.consume(store_chunk)
    state.progress.logged_steps = description.transition_count
    return description


def _validate_components(components: Components) -> None:
    for name, expected_type, description in (
        ("optimizer", keras.Optimizer, "a name or a Keras 3 optimizer"),
        ("loss", TDLoss, "an instance of keras_duel.TDLoss"),
        ("exploration", ExplorationStrategy, "an instance of keras_duel.ExplorationStrategy"),
    ):
        if not isinstance(component := getattr(components, name), expected_type | None):
            raise TypeError(f"{name} must be {description}. Received: {component!r:.200}.")
    if components.optimizer:
        keras_checks.validate_optimizer(components.optimizer)
