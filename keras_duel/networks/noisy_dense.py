"""A dense layer with learned noise on its weights."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

_INITIAL_SIGMA = 0.5


#: From a row count and a size to standard normal samples `(groups, size)`. The rows are divided
#: evenly among the groups.
type Noise = Callable[[Any, int], Any]


class NoisyDense(keras.layers.Dense):
    """A linear layer with factorised Gaussian noise (Fortunato et al. 2018).

        y = x @ kernel + bias + f(e_out) * ((x * f(e_in)) @ kernel_sigma + bias_sigma)

    Here f(e) = sign(e) * sqrt(|e|), and e is standard normal. `samples` holds e_in and e_out side
    by side. Without it, the layer is a `Dense`.
    """

    # Those of `Dense` would omit the sigmas.
    save_own_variables = keras.Layer.save_own_variables
    load_own_variables = keras.Layer.load_own_variables

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build(input_shape)
        initializer = keras.initializers.Constant(_INITIAL_SIGMA * input_shape[-1] ** -0.5)
        self.kernel_sigma = self.add_weight(self.kernel.shape, initializer, name="kernel_sigma")
        self.bias_sigma = self.add_weight(self.bias.shape, initializer, name="bias_sigma")

    def call(self, inputs: Any, samples: Any = None) -> Any:
        mean = super().call(inputs)
        if samples is None:
            return mean
        size = inputs.shape[-1]
        groups = ops.reshape(inputs, (ops.shape(samples)[0], -1, size))
        factors = (ops.sign(samples) * ops.sqrt(ops.abs(samples)))[:, None]
        spread = ops.matmul(groups * factors[..., :size], self.kernel_sigma) + self.bias_sigma
        return mean + ops.reshape(factors[..., size:] * spread, ops.shape(mean))
