"""What `fit` checks and writes before its first step."""

import os
import warnings
from pathlib import Path

from keras_duel.agent import persistence
from keras_duel.agent.keras_checks import validate_compile_state
from keras_duel.agent.parts import AgentParts
from keras_duel.agent.runtime import Runtime
from keras_duel.runs.callbacks import CallbackDispatcher
from keras_duel.runs.checkpoint import list_checkpoints
from keras_duel.runs.progress import ProgressDisplay
from keras_duel.runs.run_directory import check_disk_space, write_run_file
from keras_duel.utils.files import parse_path


def prepare_fit(
    parts: AgentParts,
    run_dir: str | os.PathLike[str] | None,
    step_count: int | None,
    callbacks: CallbackDispatcher,
    display: ProgressDisplay,
) -> Path | None:
    """Validates the call before any file is touched. Returns the run directory, if there is one."""
    state, config, binding = parts.state, parts.state.config, parts.binding
    if not parts.is_offline:
        parts.open_source()
    elif not len(state.replay):
        raise ValueError(
            "This agent was loaded without its dataset, so it cannot train. Load a whole "
            "checkpoint with replay=True, or pass env=."
        )
    elif callbacks.requires_evaluation:
        raise ValueError(
            "A callback monitors eval_return, and a dataset has no environment to measure it in. "
            "Remove it, and call estimate_policy_value() after fit()."
        )
    validate_compile_state(state.model, state.optimizer.keras_optimizer)
    if callbacks.requires_evaluation and config.eval_interval == 0:
        raise ValueError("A callback monitors eval_return, so eval_interval must not be 0.")
    parts.allocate_replay()
    directory = binding.directory if run_dir is None else parse_path(run_dir).absolute()
    try:
        persistence.verify_serialization(parts)
    except ValueError as error:
        if directory or binding.parent_directory:
            raise
        warnings.warn(f"agent.save() will fail. {error}", stacklevel=3)
    first_update_step = state.progress.first_update_step
    if (
        step_count is None
        and not state.progress.logged_steps
        and state.progress.steps < config.total_steps < first_update_step + config.train_interval
    ):
        warnings.warn(
            f"This run will make no update: total_steps={config.total_steps:,} ends within the "
            f"warm-up, which lasts until step {first_update_step:,}. Raise total_steps, or lower "
            "learning_starts.",
            stacklevel=3,
        )
    if directory is None and binding.parent_directory:
        directory = persistence.create_sibling_directory(binding.parent_directory)
        display.notify(
            f"Saving to {directory}, because this agent differs from the run in "
            f"{binding.parent_directory}. Pass run_dir= to choose the directory."
        )
    return directory


def begin_training(parts: AgentParts, display: ProgressDisplay) -> None:
    parts.is_best = False
    if parts.is_offline:
        display.print_message(f"Learning from {parts.record.dataset}.")
    else:
        parts.state.progress.start_using_env()


def initialize_run(directory: Path, runtime: Runtime, stop_step: int) -> None:
    """Describes the run, and writes its first checkpoint."""
    parts = runtime.parts
    progress = parts.state.progress
    check_disk_space(directory, parts.state, max(stop_step, progress.steps, progress.logged_steps))
    write_run_file(
        directory, parts.record, parts.components.loss, runtime.learner.step.network.execution
    )
    if not list_checkpoints(directory):
        persistence.save_agent(directory, parts)
