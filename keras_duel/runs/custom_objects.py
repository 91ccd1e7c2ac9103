"""Saves and loads users' Keras objects, without running code that a saved file selects."""

import copy
import json
from collections.abc import Iterator
from typing import Any

import keras

from keras_duel.runs.record import SerializedObject

_EXECUTABLE_CLASSES = (
    "Lambda",
    "__lambda__",
    "TFSMLayer",
    "TorchModuleWrapper",
    "JaxLayer",
    "FlaxLayer",
)


class UnknownObjectError(ValueError):
    """A saved class or function is neither registered nor in `custom_objects`."""


def _find_objects(config: Any) -> Iterator[dict[str, Any]]:
    """Yields every serialized object in a nested config."""
    if isinstance(config, dict) and "class_name" in config:
        yield config
    if isinstance(config, dict | list):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _find_objects(child)


def reject_stored_code(config: Any) -> None:
    for class_name in (serialized["class_name"] for serialized in _find_objects(config)):
        if class_name in _EXECUTABLE_CLASSES:
            raise ValueError(
                f"A saved agent may not contain a {class_name} object, which runs code on loading. "
                "Use a subclass of keras.Layer, or a named function."
            )


def validate_config(config: Any, custom_objects: dict[str, Any] | None) -> None:
    """Rejects a serialized Keras object that would import a module or run stored code."""
    reject_stored_code(config)
    for serialized in _find_objects(config):
        name = serialized.get("registered_name") or serialized["class_name"]
        is_builtin = (serialized.get("module") or "keras").partition(".")[0] in (
            "keras",
            "builtins",
        )
        if serialized["class_name"] == "function":
            # Keras gives every function the module "builtins", including a user's.
            name, modules = (
                serialized["config"],
                (keras.activations, keras.losses, keras.metrics, keras.ops),
            )
            is_builtin &= serialized["module"] != "builtins" or any(
                hasattr(m, name) for m in modules
            )
        if not is_builtin and keras.saving.get_registered_object(name, custom_objects) is None:
            raise UnknownObjectError(
                f"The saved agent uses {name!r}, which is not registered in this process. Import "
                f"the module that registers it, or pass custom_objects={{{name!r}: ...}}."
            )


def serialize_component(component: Any) -> SerializedObject | None:
    """Serializes an optimizer, a loss or an exploration strategy. None stays None."""
    try:
        serialized = json.loads(json.dumps(keras.saving.serialize_keras_object(component)))
    except (AttributeError, TypeError) as error:
        raise TypeError(
            f"{type(component).__name__} must be serializable, to be saved with a run ({error}). "
            "Store each constructor argument in an attribute of the same name, or define "
            "get_config()."
        ) from error
    if isinstance(component, keras.Optimizer):
        serialized["config"].pop("name", None)  # Numbered per process, so equal scripts differ.
    return serialized


def deserialize_component(
    serialized: SerializedObject | None, custom_objects: dict[str, Any] | None
) -> Any:
    validate_config(serialized, custom_objects)
    return keras.saving.deserialize_keras_object(copy.deepcopy(serialized), custom_objects)
