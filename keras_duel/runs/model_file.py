"""Loads `.keras` files without running code that they select, and compares models."""

import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import keras
import numpy as np

from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.traversal import find_layers, find_variables
from keras_duel.networks.value_scale import ValueScale
from keras_duel.runs.custom_objects import validate_config
from keras_duel.specs.observations import ObservationSpec
from keras_duel.utils.files import wrap_read_errors


def load_model(file: BinaryIO, custom_objects: dict[str, Any] | None) -> keras.Model:
    """Loads from an open file, which a live run may have pruned meanwhile."""
    with wrap_read_errors(Path(file.name)), zipfile.ZipFile(file) as archive:
        if corrupt_member := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum for {corrupt_member}")
        config = json.loads(archive.read("config.json"))
    validate_config(config, custom_objects)
    with tempfile.TemporaryDirectory() as directory:
        file.seek(0)
        (copy := Path(directory, "model.keras")).write_bytes(file.read())
        return keras.saving.load_model(copy, custom_objects, compile=False, safe_mode=True)


def collect_custom_objects(model: keras.Model) -> dict[str, Any]:
    """Returns the `custom_objects` that loading a copy of this model needs."""
    layers = find_layers(model).values()
    candidates = [getattr(layer, "activation", None) for layer in layers] + list(map(type, layers))
    return {
        keras.saving.get_registered_name(candidate): candidate
        for candidate in candidates
        if hasattr(candidate, "__name__") and not candidate.__module__.startswith("keras.")
    }


def check_round_trip(model: keras.Model, spec: ObservationSpec) -> None:
    """Raises unless the model, saved and loaded, returns the same Q-values."""
    observations = spec.pack_arrays(spec.generate_examples(2))
    try:
        with tempfile.TemporaryDirectory() as directory:
            model.save(path := Path(directory, "model.keras"))
            with path.open("rb") as file:
                loaded = load_model(file, collect_custom_objects(model))
        expected, actual = (
            np.asarray(m(observations, training=False), "f4") for m in (model, loaded)
        )
        if not np.allclose(expected, actual, rtol=1e-5, atol=1e-6):
            raise ValueError(
                f"Q-values differ after reloading: max_abs_error={np.abs(expected - actual).max()}."
            )
    except Exception as error:  # A user's layer may fail in any way.
        reason = str(error).rpartition("Exception encountered: ")[2].strip()
        raise ValueError(
            f"The model does not survive saving and loading. {reason:.600}\nGive each custom "
            "layer a get_config() that returns all of its arguments, and decorate it with "
            "@keras.saving.register_keras_serializable()."
        ) from error


def describe_architecture(model: keras.Model) -> list[str]:
    """Describes the layers, without names and seeds, which differ between equal scripts."""

    statistics = set(map(id, QNetwork(model).statistics))

    def describe_layer(layer: keras.Layer) -> str:
        settings = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in layer.get_config().items()
            if isinstance(value, int | float | str | tuple)
            and key not in ("name", "seed", "trainable", "value_scale", "negative_slope")
        }
        shapes = [tuple(w.shape) for w in layer.weights if id(w) not in statistics]
        return f"{type(layer).__name__} {settings} {shapes}"

    internal = keras.layers.InputLayer, keras.Sequential
    return sorted(
        describe_layer(layer)
        for layer in find_layers(model).values()
        if not isinstance(layer, internal)
        and not type(layer).__module__.endswith(".encoder")
        and not isinstance(layer, ValueScale)
    )


def copy_weights(source: keras.Model, destination: keras.Model) -> None:
    """Copies by name: a loaded model may list its weights in another order than a new one."""
    values = find_variables(source)
    for name, variable in find_variables(destination).items():
        variable.assign(values[name])
