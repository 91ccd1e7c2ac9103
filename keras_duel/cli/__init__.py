"""The `keras-duel` command. Each subcommand imports what it needs, so `--help` stays fast."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path
from typing import Any, Literal

import ale_py
import gymnasium as gym
import numpy as np
import tyro
from tyro.conf import Positional

import keras_duel as kd
from keras_duel.cli.flags import parse_env_kwargs
from keras_duel.cli.training import print_score, train
from keras_duel.utils.files import write_json
from keras_duel.utils.formatting import format_number
from keras_duel.utils.native_logging import silence_native_logging

_USER_ERRORS = (
    *(ValueError, TypeError, OSError, ImportError, MemoryError),
    *(RuntimeError, FloatingPointError, gym.error.Error),
)


def evaluate(
    path: Positional[Path],
    episodes: int = 10,
    env: str | None = None,
    env_kwargs: str | None = None,
    seed: int | None = None,
    best: bool = False,
    output: Path | None = None,
    num_workers: int = 0,
    ray_address: str | None = None,
) -> None:
    """Score a run, a saved agent or an export.

    Args:
        path: A run directory, a saved agent or an export.
        episodes: Episodes to play.
        env: Another environment, or module:Name-v0 for one that has to be imported.
        env_kwargs: A JSON object of arguments for the policy's own id, which an export omits.
        seed: Fixes the episodes; without it, the run's seed does.
        best: Use the run's best policy instead of its latest.
        output: JSON file for each episode's score and the protocol.
        num_workers: Processes that step the environments.
        ray_address: The Ray cluster that they run on.
    """
    from keras_duel.inference.formats import find_export

    overrides: dict[str, Any] = {"env_kwargs": parse_env_kwargs(env_kwargs)} if env_kwargs else {}
    overrides |= {"num_workers": num_workers, "ray_address": ray_address}
    if find_export(path) is None:
        agent = kd.Agent.load(path, env=env, best=best, replay=False, **overrides)
        with contextlib.closing(agent):
            evaluation = agent.evaluate(episodes, seed=seed)
    elif best:
        raise ValueError(f"--best chooses among a run's policies, and {path} is an export.")
    else:
        evaluation = kd.evaluate_export(path, episodes, env=env, seed=seed, **overrides)
    print_score(evaluation)
    if not np.isnan(evaluation.predicted_value):
        values = evaluation.predicted_value, evaluation.discounted_return
        print("Value: {} predicted, {} obtained".format(*(format_number(x, 3) for x in values)))
    # The values of `env_kwargs` may be secrets, so only their names are printed.
    protocol = {k: list(x) if k == "env_kwargs" else x for k, x in evaluation.protocol.items()}
    print("Protocol:", ", ".join(f"{name}={value}" for name, value in protocol.items()))
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_json(output, evaluation.to_json())


def export(
    run: Positional[Path],
    path: Positional[Path],
    versioned: bool = False,
    quantize: Literal["float16", "dynamic", "int8"] | None = None,
    calibration: Path | None = None,
    best: bool = False,
    include_run_data: bool = False,
    target_runtime: Literal["litert", "litert_micro", "litert_js"] | None = None,
) -> None:
    """Export a policy for TF Serving, LiteRT or ONNX Runtime, checked against the model.

    Args:
        run: A run directory or a saved agent.
        path: A directory for a SavedModel, or a .tflite or .onnx file.
        versioned: Write the next numbered directory under the path.
        quantize: Shrink a .tflite file.
        calibration: A .npy batch of observations for int8; without it, replay's.
        best: Use the run's best policy instead of its latest.
        include_run_data: Put env_kwargs and real observations in the export's manifest.
        target_runtime: The runtime that a .tflite file is for.
    """
    from keras_duel.agent.export import load_for_export
    from keras_duel.deployment.exporter import ExportOptions
    from keras_duel.deployment.pipeline import validate_export

    options = ExportOptions(versioned, quantize, None, include_run_data, target_runtime)
    validate_export(path, options)
    states = np.load(calibration, allow_pickle=False) if calibration else None
    agent = load_for_export(run, best)
    report = agent.export(path, **options._replace(calibration=states)._asdict())
    print(f"Exported {report}")


def play(
    run: Positional[Path],
    output: Path = Path("play.gif"),
    env: str | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    saliency: bool = False,
    best: bool = False,
) -> None:
    """Record one episode as a GIF or an MP4. No display is needed.

    Args:
        run: A run directory or a saved agent.
        output: A .gif or .mp4 file.
        env: Another environment, or module:Name-v0 for one that has to be imported.
        seed: Fixes the episode.
        max_steps: Steps after which to stop; without it, the whole episode is played.
        saliency: Show what the value and the advantage stream respond to, and their outputs.
        best: Use the run's best policy instead of its latest.
    """
    from keras_duel.analysis import video
    from keras_duel.analysis.saliency_frames import SaliencyFrames

    video.validate_options(output, max_steps)
    agent = kd.Agent.load(run, env=env, best=best, replay=False)
    act = functools.partial(agent.act, epsilon=agent.config.eval_epsilon)
    with contextlib.closing(agent.make_env(render_mode="rgb_array")) as recording_env:
        render_frames = SaliencyFrames(agent.model, recording_env) if saliency else None
        recording = video.record_episode(recording_env, act, output, seed, max_steps, render_frames)
    score, length, is_finished, recorded_length = recording
    note = "" if is_finished else " of an unfinished episode"
    note += f"; the file shows the first {recorded_length:,}" * (recorded_length < length)
    print(f"Recorded {output}: return {score:g} in {length:,} steps{note}")


def plot(runs: Positional[list[Path]], output: Path = Path("curves.png")) -> None:
    """Draw the learning curves of one or more runs.

    Args:
        runs: Run directories.
        output: A .png, .svg or .pdf file.
    """
    from keras_duel.runs import curves

    if not runs:
        raise ValueError("Name at least one run directory, as in: keras-duel plot runs/cartpole")
    curves.plot_curves(runs, output)
    print(f"Drew {output}")


def study(file: Positional[Path], out: Path | None = None, address: str | None = None) -> None:
    """Run environments x variants x seeds on Ray, and write a report. Run again to continue.

    Args:
        file: The study's TOML file.
        out: Directory for the runs and the report; without it, runs/ and the file's name.
        address: A Ray cluster, as host:port or ray://host:port; without it, this machine.
    """
    report = kd.run_study(file, out or Path("runs", file.stem), address=address)
    print(report)
    if report.failed:
        raise RuntimeError(f"{len(report.failed)} of {len(report.results)} runs failed.")


def _expand_home(argument: str) -> str:
    """Expands `~` where a shell does not: in quotes, and after `--flag=`."""
    return re.sub(r"^(--[\w-]+=)?~(?=[/\\]|$)", lambda m: (m[1] or "") + str(Path.home()), argument)


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        print(f"keras-duel {kd.__version__}")
        return 0
    silence_native_logging()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # As `python -m` does, so that module:Name-v0 finds a file in the current directory.
    sys.path.append(str(Path.cwd()))
    commands = {
        command.__name__: command for command in (train, evaluate, export, play, plot, study)
    }
    try:
        tyro.extras.subcommand_cli_from_dict(
            commands,
            args=list(map(_expand_home, sys.argv[1:])),
            prog="keras-duel",
            description="Dueling and Double DQN on Keras 3.",
            config=(tyro.conf.PositionalMetavarFromFieldName,),
        )
    except KeyboardInterrupt:
        return 130
    except _USER_ERRORS as error:
        if os.environ.get("KERAS_DUEL_TRACEBACK"):
            raise
        print(f"keras-duel: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    return 0
