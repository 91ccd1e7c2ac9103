"""Exports from an agent, a run directory or a bare model, and evaluates an export."""

import contextlib
import os
from typing import Any

import gymnasium as gym
import keras
import numpy as np

from keras_duel.agent.agent import Agent, PathLike
from keras_duel.agent.builder import require_tensorflow
from keras_duel.agent.factories import prepare_user_model
from keras_duel.analysis.evaluation import Evaluation, evaluate_policy
from keras_duel.config.constraints import apply_constraints
from keras_duel.config.settings import Config
from keras_duel.deployment.exporter import ExportOptions
from keras_duel.deployment.formats import EXPORTERS_BY_RUNTIME
from keras_duel.deployment.manifest import PolicyOrigin
from keras_duel.deployment.pipeline import ExportReport, validate_export, write_export
from keras_duel.envs.source import (
    EnvLike,
    create_override_source,
    create_saved_source,
    resolve_env_id,
)
from keras_duel.inference.array_policy import ArrayPolicy
from keras_duel.inference.formats import open_export
from keras_duel.networks.adapter import QNetwork
from keras_duel.runs.checkpoint import CheckpointReader
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.files import parse_path


def export(
    source: keras.Model | Agent | PathLike,
    path: PathLike,
    *,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    masked: bool = False,
    versioned: bool = False,
    quantize: str | None = None,
    calibration: Any = None,
    include_run_data: bool = False,
    target_runtime: str | None = None,
) -> ExportReport:
    """Writes a verified export, as `Agent.export` does.

    Args:
        source: An agent, the directory of a run or a saved agent, or a bare Keras model.
        path: A directory for a SavedModel, or an `.onnx` or `.tflite` file.
        observation_space: For a bare model, the space of one observation.
        action_space: For a bare model, the action space.
        masked: For a bare model, add an `action_mask` input.
        versioned: Write the next numbered directory under `path`, as TF Serving expects.
        quantize: For LiteRT: None, `"float16"`, `"dynamic"` or `"int8"`.
        calibration: A batch of observations for `"int8"`; None samples the replay buffer.
        include_run_data: Put `env_kwargs` in the manifest, and use real observations as test
            vectors and warm-up requests.
        target_runtime: For `.tflite`: `"litert"` (or None), `"litert_micro"` or `"litert_js"`.

    Example:
        export(model, "policy.tflite", observation_space=env.observation_space,
               action_space=env.action_space)
    """
    require_tensorflow()
    options = ExportOptions(versioned, quantize, calibration, include_run_data, target_runtime)
    validate_export(parse_path(path), options)
    if isinstance(source, Agent | str | os.PathLike):
        if observation_space is not None or action_space is not None or masked:
            raise ValueError(
                "observation_space, action_space and masked are for a bare model only. An agent "
                "has its own."
            )
        agent = source if isinstance(source, Agent) else load_for_export(source)
        return agent.export(path, **options._asdict())
    if observation_space is None or action_space is None:
        raise ValueError("The export of a bare model needs observation_space= and action_space=.")
    env_spec = EnvironmentSpec(observation_space, action_space, masked=masked)
    prepare_user_model(
        source, env_spec, Config(normalize_observations=False, normalize_rewards=False)
    )
    return write_export(QNetwork(source), env_spec, parse_path(path), options, PolicyOrigin())


def load_for_export(path: PathLike, best: bool = False) -> Agent:
    """Loads a policy whose export is verified on saved states, without the whole replay buffer."""
    agent = Agent.load(path, best=best, replay=False)
    env_spec = agent._state.env_spec

    def sample_saved_states(max_count: int) -> tuple[list[np.ndarray], np.ndarray | None]:
        with CheckpointReader(parse_path(path)) as checkpoint:
            return checkpoint.sample_observations(env_spec, max_count)

    agent._parts.sample_saved_states = sample_saved_states

    return agent


def evaluate_export(
    path: PathLike,
    episodes: int = 10,
    *,
    env: EnvLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
    seed: int | None = None,
    num_workers: int = 0,
    ray_address: str | None = None,
) -> Evaluation:
    """Evaluates an export in its own runtime, on the episodes that `Agent.evaluate` plays.

    Args:
        path: As for `load_policy`.
        episodes: The number of episodes.
        env: The environment; None makes the one that the manifest names.
        env_kwargs: The arguments for that id, which an export omits by default.
        seed: Determines the episodes; None uses the seed of the exported agent.
        num_workers: Processes that step the environments, which need an id or a factory.
        ray_address: The Ray cluster that they run on.
    """
    export_path, manifest = open_export(parse_path(path))
    is_saved_id = env is None or (isinstance(env, str) and resolve_env_id(env).id == manifest.env)
    if env_kwargs is not None and not is_saved_id:
        raise ValueError(
            f"env_kwargs is for the export's own id, {manifest.env}. Received env={env!r:.200}. "
            "Pass a function that makes that environment instead."
        )
    if is_saved_id and env_kwargs is None and manifest.omitted_env_kwargs:
        raise ValueError(
            f"{export_path} was trained with env_kwargs {manifest.omitted_env_kwargs}, whose "
            "values an export omits. Pass env= with a function that makes the environment, or the "
            "values as env_kwargs= (--env-kwargs on the command line)."
        )
    signature, config = manifest.create_signature(), manifest.settings
    config = config if env_kwargs is None else config.replace(env_kwargs=env_kwargs)
    execution = {"num_workers": num_workers, "ray_address": ray_address}
    config = config.replace(num_envs=max(config.num_envs, num_workers), **execution)
    config = apply_constraints(config, {}, execution)
    if env is None:
        source = create_saved_source(manifest.env, config)
    else:
        source = create_override_source(env, manifest.env, config)
    with contextlib.closing(source):
        signature.env_spec.check_compatible(*source.spaces)
        runner = EXPORTERS_BY_RUNTIME[manifest.runtime.name].load_runner(export_path)
        policy = ArrayPolicy(signature, runner)
        return evaluate_policy(policy, signature.env_spec, source, config, episodes, seed)
