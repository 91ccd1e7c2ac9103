"""The layer that joins the two streams."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

MODES = ("mean", "max", "naive")


@keras.saving.register_keras_serializable("keras_duel")
class DuelingAggregation(keras.layers.Layer):
    """Combines a state value `(batch, 1)` and advantages `(batch, actions)` into Q-values.

    Args:
        mode: `"mean"` gives V + A - mean(A), `"max"` gives V + A - max(A), `"naive"` gives V + A.
        **kwargs: Arguments of `keras.Layer`, such as `name`.

    It computes in float32 under any global dtype policy, since the gaps between Q-values are
    often smaller than the resolution of bfloat16.

    Example:
        q_values = DuelingAggregation()([value, advantage])
    """

    def __init__(self, mode: str = "mean", **kwargs: Any) -> None:
        if mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}. Received: {mode!r}.")
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.mode = mode

    def center(self, advantage: Any, axis: int = -1) -> Any:
        """Returns the advantages as they are added to the value.

        Args:
            advantage: `(batch, actions)`.
            axis: The axis of the actions.
        """
        if self.mode == "naive":
            return advantage
        reduce = ops.mean if self.mode == "mean" else ops.max
        return advantage - reduce(advantage, axis=axis, keepdims=True)

    def call(self, inputs: Sequence[Any]) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            raise ValueError(f"Call this layer on [value, advantage]. Received: {inputs!r}.")
        value, advantage = inputs
        if len(value.shape) == len(advantage.shape) - 1:
            value = ops.expand_dims(value, -1)
        if len(value.shape) != len(advantage.shape) or value.shape[-1] != 1:
            raise ValueError(
                "Expected a value (batch, 1) and then advantages (batch, actions). Received "
                f"shapes {tuple(value.shape)} and {tuple(advantage.shape)}."
            )
        return value + self.center(advantage)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mode": self.mode}
