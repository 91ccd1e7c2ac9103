"""The `train` command, on an environment or on a file of logs."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import tyro
from tyro.conf import Positional

import keras_duel as kd
from keras_duel.cli.flags import (
    DEFAULT_SETTINGS,
    NO_COLUMNS,
    Columns,
    Settings,
    extract_explicit_settings,
)
from keras_duel.config.toml_files import read_settings
from keras_duel.datasets.loading import TABLE_SUFFIXES
from keras_duel.utils.files import write_json
from keras_duel.utils.formatting import format_number


def train(
    env: Positional[str | None] = None,
    run_dir: Path | None = None,
    preset: str | None = None,
    config: Path | None = None,
    episodes: int = 20,
    export: Path | None = None,
    columns: tyro.conf.OmitArgPrefixes[Columns] = NO_COLUMNS,
    settings: tyro.conf.OmitArgPrefixes[Settings] = DEFAULT_SETTINGS,
) -> None:
    """Train an agent and print its score. An existing --run-dir continues with its saved settings.

    Args:
        env: A Gymnasium id, module:Name-v0 to import the module that registers it, or a CSV or
            Parquet file of logs. It may be omitted to continue a run.
        run_dir: Directory for metrics and checkpoints; without it, a new one under runs/.
        preset: vector, image, atari, dqn-2015, double-2016, dueling-2016, prioritized-dueling-2016
            or rainbow-2018.
        config: TOML file of settings, which override the preset; flags override both.
        episodes: Episodes for the final score, which for logs is an estimate; 0 for none.
        export: Also export the policy: a SavedModel's directory, or a .tflite or .onnx file.
    """
    from keras_duel.deployment.exporter import ExportOptions
    from keras_duel.deployment.pipeline import validate_export

    if export:
        validate_export(export, ExportOptions())
    if episodes < 0:
        raise ValueError(f"--episodes must be 0 or more. Received: {episodes}.")
    overrides = (read_settings(config) if config else {}) | extract_explicit_settings(settings)
    is_table = Path(env or "").suffix.lower() in TABLE_SUFFIXES
    if is_table:
        agent = kd.Agent.from_dataset(
            env, **dataclasses.asdict(columns), config=preset, **overrides
        )
    elif columns != NO_COLUMNS:
        raise ValueError(f"Column flags are for a CSV or Parquet file. Received: {env}.")
    else:
        agent = _create_agent(env, run_dir, preset, overrides)
    with contextlib.closing(agent):
        name = Path(str(env)).stem if is_table else env
        run_dir = run_dir or _find_unused_run_directory(name or "")
        agent.fit(run_dir=run_dir)
        print(f"Saved step {agent.steps:,} in {run_dir}")
        if episodes and agent._parts.is_offline:
            estimate = agent.estimate_policy_value()
            write_json(run_dir / "estimate.json", {"step": agent.steps} | estimate.to_json())
            print(estimate)
        elif episodes:
            evaluation = agent.evaluate(episodes)
            write_json(run_dir / "evaluation.json", {"step": agent.steps} | evaluation.to_json())
            print_score(evaluation)
        if export:
            print(f"Exported {agent.export(export)}")


def _create_agent(
    env: str | None, run_dir: Path | None, preset: str | None, overrides: dict[str, Any]
) -> kd.Agent:
    """An existing run supplies the settings that are not given, unless a preset is."""
    from keras_duel.runs.checkpoint import CheckpointReader, list_checkpoints

    if run_dir and list_checkpoints(run_dir) and preset is None:
        with CheckpointReader(run_dir) as checkpoint:
            saved = checkpoint.record
        requested = saved.config.replace(**overrides)
        changes = {k: x for k, x in requested if x != getattr(saved.config, k)}
        if saved.has_passed(requested.total_steps):
            changes.pop("total_steps", None)
        print(f"Continuing {run_dir} from step {saved.steps:,}.")
        return kd.Agent.load(run_dir, env=env, **changes)
    if env is None:
        raise ValueError("Name an environment, as in: keras-duel train CartPole-v1")
    return kd.Agent(env, preset, **overrides)


def print_score(evaluation: kd.Evaluation) -> None:
    print(f"Score: {evaluation}")
    for name, value in evaluation.compute_info_means().items():
        print(f"  {name}: {format_number(value, 3)}")


def _find_unused_run_directory(env: str) -> Path:
    name = env.rpartition(":")[2].replace("/", "-")
    return next(path for n in range(1, 10**6) if not (path := Path("runs", f"{name}-{n}")).exists())
