"""Detects a model whose weights are no longer finite."""

import keras
import numpy as np

from keras_duel.networks.traversal import find_variables


class DivergedError(FloatingPointError):
    """The loss, its gradient or the model's weights are not finite."""


def check_finite_weights(model: keras.Model) -> None:
    variables = find_variables(model).values()
    paths = [v.path for v in variables if not np.isfinite(np.asarray(v.numpy(), "f4")).all()]
    if paths:
        raise DivergedError(
            f"The model has diverged, and has non-finite weights: {', '.join(paths):.300}. Load "
            "the last checkpoint."
        )
