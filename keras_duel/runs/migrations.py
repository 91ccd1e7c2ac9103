"""Converts checkpoints of earlier formats to the current one, in memory, as they are read."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_duel.config.presets import UNADAPTED
from keras_duel.learners.state import TrainingState
from keras_duel.utils.stateful import State


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the JSON of checkpoint.json in the current layout. `format` keeps its value."""
    if record["format"] < 2:
        record = _migrate_format_1(record)
    if record["format"] < 3:
        record["config"] = UNADAPTED | record["config"]
        record["state"].get("exploration", {})["first_episode_steps"] = 0
    if record["format"] < 4:
        progress = record["state"]["progress"]
        progress |= {"own_steps": progress["steps"], "logged_steps": 0}
        progress |= {"conservative_updates": 0, "penalty_weight": None}
        progress |= {"start_step": 0, "start_updates": 0, "has_used_env": progress["steps"] > 0}
    if record["format"] < 5:
        record["state"]["progress"]["worker_restarts"] = 0
        if "default_settings" in record:
            record["default_settings"] += ["head_type", "random_shift_pixels"]
            record["default_settings"] += ["image_torso"] * (
                record["config"]["image_torso"] == "compact"
            )
    if "default_settings" in record and "stream_layer_norm" not in record["config"]:
        record["default_settings"].append("stream_layer_norm")
    return record


def _migrate_format_1(record: dict[str, Any]) -> dict[str, Any]:
    old = record["state"]
    rngs = {name: {"__rng__": rng_state} for name, rng_state in old["random"].items()}
    state = {
        "progress": {name: old[name] for name in ("steps", "updates", "episodes")}
        | {
            "first_update_step": old["learn_from"],
            "trained_steps": old["steps"],
            "pending_updates": 0,
            "target_updates": old["target_moves"],
            "updates_at_target_check": old["updates_at_target"],
            "recent_episodes": old["recent"],
        },
        "optimizer": {"scheduled_rate": old["scheduled_rate"]},
        "replay": {"rng": rngs["replay"]},
        "exploration": {"rng": rngs["exploration"]},
        "action_rng": rngs["acting"],
    }
    return record | {
        "state": state,
        "replay_row_count": old["replay_rows"],
    }


def migrate_variables(
    version: int, state: State, arrays: Mapping[str, np.ndarray], destination: TrainingState
) -> None:
    """Adds to `state` the variables that format 1 stored by position."""
    if version > 1:
        return

    def name_by_position(prefix: str, variables: dict[str, Any], order: list[Any]) -> State:
        names = {id(variable): name for name, variable in variables.items()}
        ordered = [names[id(variable)] for variable in order if id(variable) in names]
        return {name: arrays[f"{prefix}_{index}"] for index, name in enumerate(ordered)}

    model, q_network = destination.model, destination.q_network
    weights = model.trainable_variables + model.non_trainable_weights
    state["target_network"] = name_by_position("target", q_network.find_copied_weights(), weights)
    state["layer_state"] = name_by_position(
        "layer_state", q_network.find_layer_state(), model.non_trainable_variables
    )
    # Format 1 had optimizer slots only for the weights that were trainable at the time.
    optimizer = destination.optimizer.keras_optimizer
    saved_optimizer = type(optimizer).from_config(optimizer.get_config())
    saved_optimizer.build(model.trainable_variables)
    values = collections.defaultdict(list)
    for index, variable in enumerate(saved_optimizer.variables):
        values[variable.name].append(arrays[f"optimizer_{index}"])
    state["optimizer"]["variables"] = {
        str(index): values[v.name].pop(0) if values[v.name] else v.numpy()
        for index, v in enumerate(optimizer.variables)
    }
