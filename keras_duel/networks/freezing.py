"""Reads and restores which parts of a model are frozen."""

from collections.abc import Collection
from typing import Any

import keras

from keras_duel.networks.traversal import find_layers, find_variables


def find_freezable_parts(model: keras.Model) -> dict[str, Any]:
    """Returns all that has a `trainable` flag. Setting one changes only those that come later."""
    return find_layers(model) | find_variables(model)


def list_frozen_parts(model: keras.Model) -> list[str]:
    return [name for name, part in find_freezable_parts(model).items() if not part.trainable]


def set_frozen_parts(model: keras.Model, names: Collection[str]) -> None:
    for name, part in find_freezable_parts(model).items():
        part.trainable = name not in names


def find_optimizable_variables(model: keras.Model) -> list[keras.Variable]:
    """Returns the variables that are trainable when nothing is frozen."""
    frozen = set(list_frozen_parts(model))
    for layer in find_layers(model).values():
        # TensorFlow skips an assignment of the current value, which would not reach variables.
        layer.trainable = False
        layer.trainable = True
    variables = list(model.trainable_variables)
    set_frozen_parts(model, frozen)
    return variables
