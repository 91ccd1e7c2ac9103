"""Converts a head's normalised Q-values to the user's reward units, inside the model."""

from typing import Any

import keras
from keras import ops

from keras_duel.networks.heads import Tensor


class ValueScale(keras.layers.Layer):
    """The statistics in Q(s, a) = scale * Q_normalised(s, a) + reward_offset * horizon(s).

    The head learns the value of the rewards (r - reward_offset) / scale. horizon(s) is the
    discounted number of steps left, as a linear function of the torso's features. The layer starts
    as the identity; `learners/value_statistics.py` fits it, and defines `mode`.
    """

    def __init__(self, feature_size: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)

        def add_statistic(name: str, shape: Any = (), **options: str) -> keras.Variable:
            options = {"initializer": "zeros"} | options
            return self.add_weight(shape, trainable=False, autocast=False, name=name, **options)

        self.scale = add_statistic("scale", initializer="ones")
        self.reward_offset = add_statistic("reward_offset", dtype="float64")
        self.horizon_kernel = add_statistic("horizon_kernel", (feature_size, 1))
        self.horizon_bias = add_statistic("horizon_bias")
        self.mode = add_statistic("mode")
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        """Returns the baseline `(batch, 1)`, which is reward_offset * horizon(s)."""
        horizon = ops.matmul(ops.cast(features, "float32"), self.horizon_kernel) + self.horizon_bias
        return ops.cast(self.reward_offset, "float32") * horizon
