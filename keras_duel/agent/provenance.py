"""Describes the training that an export came from."""

import json
import math
from pathlib import Path
from typing import Any

from keras_duel.agent.parts import AgentParts
from keras_duel.config.settings import EXECUTION_SETTINGS
from keras_duel.runs import tables
from keras_duel.runs.description import find_unused_settings
from keras_duel.runs.run_directory import BEST_SCORE
from keras_duel.utils.files import wrap_read_errors


def describe_training(parts: AgentParts) -> dict[str, Any]:
    """Returns JSON values. They include no local path and no value of `env_kwargs`."""
    state, directory = parts.state, parts.binding.directory or parts.binding.parent_directory
    step, training_return = state.progress.steps, state.progress.compute_recent_means()[0]
    evaluation = _read_last_evaluation(directory, step) if directory else None
    if parts.is_best and directory:
        # The counters are those of the latest checkpoint, and not of the best weights.
        with wrap_read_errors(directory / BEST_SCORE):
            best = json.loads((directory / BEST_SCORE).read_bytes())
            evaluation = {"step": best["step"], "mean_return": best["mean"]}
        step, training_return = best["step"], math.nan
    omitted = {
        "env_kwargs",
        *EXECUTION_SETTINGS,
        *find_unused_settings(parts.record, parts.components.loss),
    }
    return {
        "run": directory and directory.resolve().name,
        "policy": "best" if parts.is_best else "latest",
        "step": step,
        "updates": None if parts.is_best else state.progress.updates,
        "evaluation": evaluation,
        "training_return": training_return if math.isfinite(training_return) else None,
        "settings": state.config.model_dump(mode="json", exclude=omitted),
    }


def _read_last_evaluation(directory: Path, max_step: int) -> dict[str, float] | None:
    try:
        rows = tables.read_records(directory / tables.METRICS_FILE)
    except FileNotFoundError, ValueError:  # An edited or deleted log must not block an export.
        return None
    for row in reversed(rows):
        if row["step"] <= max_step and math.isfinite(row.get("eval_return", math.nan)):
            return {"step": row["step"], "mean_return": row["eval_return"]}
    return None
