"""Describes an environment that has no id, so that a run can reject a different one."""

import hashlib
import inspect
import json
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from keras_duel.envs.validation import Env

_IGNORED_ARGUMENTS = "render_mode", "copy", "shared_memory", "daemon", "context"


def compute_fingerprint(env: Env) -> dict[str, str]:
    """Returns a digest of each wrapper, class and argument. Digests keep secrets out of files."""
    values: dict[str, Any] = {}
    layer: Any = env
    while layer is not None:
        name = type(layer).__name__
        if not isinstance(layer, OrderEnforcing | PassiveEnvChecker):
            values["wrappers and class"] = [*values.get("wrappers and class", ()), name]
            values |= {f"{name}.{key}": value for key, value in _find_arguments(layer).items()}
        if isinstance(layer, gym.Wrapper | VectorWrapper):
            layer = layer.env
        else:
            layer = layer.envs[0] if isinstance(layer, SyncVectorEnv) else None
    return {name: _compute_digest(value) for name, value in values.items()}


def _find_arguments(layer: Any) -> dict[str, Any]:
    """Combines recorded constructor arguments with the attributes that are named like one."""
    attributes = {name: vars(layer).get(name) for name in inspect.signature(type(layer)).parameters}
    arguments: dict[str, Any] = {
        k: x for k, x in attributes.items() if isinstance(x, int | float | str | np.ndarray)
    }
    arguments |= vars(layer).get("_saved_kwargs", {}) | vars(layer).get("_ezpickle_kwargs", {})
    if isinstance(layer, AsyncVectorEnv):
        # Its members' specs may not be picklable. Gymnasium's text names the wrappers and the id.
        arguments["members"] = [text for text in layer.call("__str__")[:1] if text.startswith("<")]
    if spec := vars(layer).get("spec"):
        arguments |= spec.kwargs | {"id": spec.id}
    return {name: value for name, value in arguments.items() if name not in _IGNORED_ARGUMENTS}


def _compute_digest(value: Any) -> str:
    def encode_object(item: Any) -> str:
        if isinstance(item, np.ndarray | np.generic) and item.dtype != object:
            return hashlib.sha256(item.tobytes()).hexdigest()
        return type(item).__name__

    text = json.dumps(value, default=encode_object, skipkeys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
