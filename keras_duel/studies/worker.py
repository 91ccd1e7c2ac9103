"""One run, in a Ray worker, which owns its process."""

import contextlib
import importlib
import math
import os
import time
from pathlib import Path

import gymnasium as gym
import keras

from keras_duel.agent.agent import Agent
from keras_duel.runs import checkpoint
from keras_duel.runs.curves import read_metrics
from keras_duel.studies import results
from keras_duel.studies.plan import RunSpec
from keras_duel.studies.results import RunResult


def execute_run(
    run: RunSpec,
    output_directory: Path,
    keep_replay: bool,
    environment: dict[str, str],
) -> RunResult:
    """Trains in `out_dir` on this machine's own disk, from a checkpoint if there is one."""
    os.environ.update(environment)

    if module := run.env.id.rpartition(":")[0]:
        importlib.import_module(module)
    gym.registry.setdefault(run.registration.id, run.registration)
    # The driver may have stopped between this run's end and its receipt.
    if (result := results.load_result(run, output_directory)) is not None:
        return result
    run_dir = output_directory / "runs" / run.path
    try:
        result = _train_and_evaluate(run, run_dir)
    except FloatingPointError as error:
        result = RunResult.from_run(run, status="diverged", error=str(error))
    results.save_result(result, run, output_directory)
    if not keep_replay:
        for path in checkpoint.list_checkpoints(run_dir):
            (path / checkpoint.REPLAY).unlink(missing_ok=True)
    return result


def _train_and_evaluate(run: RunSpec, run_dir: Path) -> RunResult:
    start_time, first_steps = time.monotonic(), []
    with contextlib.closing(Agent(run.registration.id, run.preset, **run.settings)) as agent:
        record_first_step = keras.callbacks.LambdaCallback(
            on_train_begin=lambda _: first_steps.append(agent.steps)
        )
        agent.fit(run_dir=run_dir, callbacks=[record_first_step], verbose=0)
        seconds = time.monotonic() - start_time
        evaluation = agent.evaluate(run.episodes)
    if math.isnan(evaluation.mean):
        raise ValueError(f"The run has {evaluation}. Set eval_max_steps.")
    metrics = read_metrics(run_dir)
    curve = zip(metrics["step"].tolist(), metrics["episode_return"].tolist(), strict=True)
    return RunResult.from_run(
        run,
        status="finished",
        score=evaluation.mean,
        evaluation=evaluation.to_json(),
        curve=[(step, score) for step, score in curve if not math.isnan(score)],
        resumed_from=first_steps[0],
        seconds=seconds,
    )
