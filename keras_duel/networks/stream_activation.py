"""The nonlinearity of a stream's hidden layer."""

from typing import Any, NamedTuple

from keras import ops


class StreamActivation(NamedTuple):
    """A ReLU, with two ways to keep its units active.

    Early gradients of the advantage stream are mostly noise, which training suppresses by turning
    the units off. They then get no gradient once there is something to learn.

    Attributes:
        negative_slope: The slope below zero.
        layer_norm: Standardise the units first, with no weights, so they cannot all be negative.
    """

    negative_slope: float = 0.0
    layer_norm: bool = False

    def __call__(self, x: Any) -> Any:
        if self.layer_norm:
            x = ops.layer_normalization(x, epsilon=1e-5)
        return ops.leaky_relu(x, self.negative_slope) if self.negative_slope else ops.relu(x)
