"""Creates dense and convolution layers with the papers' initialization, from one seed."""

import random
from typing import Any

import keras
import numpy as np

from keras_duel.networks.noisy_dense import NoisyDense


class LayerFactory:
    """Creates layers whose weights and biases are initially uniform in ±1/√fan_in."""

    def __init__(self, seed: int | None, dtype: Any, is_noisy: bool = False) -> None:
        self._dense_class = NoisyDense if is_noisy else keras.layers.Dense
        # As in Keras's own layers, no seed means one from `random`, which `set_random_seed` seeds.
        self._rng = np.random.default_rng(random.getrandbits(63) if seed is None else seed)
        self._dtype = dtype

    def generate_seed(self) -> int:
        return int(self._rng.integers(2**31 - 1))

    def create_dense(self, fan_in: int, units: int, **options: Any) -> keras.layers.Dense:
        return self._dense_class(units, **self._create_initializers(fan_in) | options)

    def create_convolution(
        self, channels: int, filters: int, kernel: tuple[int, int], **options: Any
    ) -> keras.layers.Conv2D:
        options |= self._create_initializers(channels * kernel[0] * kernel[1])
        return keras.layers.Conv2D(
            filters, kernel, activation="relu", data_format="channels_last", **options
        )

    def create_stream(
        self, name: str, input_size: int, units: int, output_size: int
    ) -> tuple[keras.Layer, keras.Layer]:
        """Returns two built linear layers: a hidden one, and a float32 one for the outputs."""
        hidden = self.create_dense(input_size, units, name=f"{name}_hidden")
        output = self.create_dense(units, output_size, dtype="float32", name=name)
        output(hidden(keras.KerasTensor((None, input_size))))
        return hidden, output

    def _create_initializers(self, fan_in: int) -> dict[str, Any]:
        limit = fan_in**-0.5
        return {
            "kernel_initializer": keras.initializers.RandomUniform(
                -limit, limit, self.generate_seed()
            ),
            "bias_initializer": keras.initializers.RandomUniform(
                -limit, limit, self.generate_seed()
            ),
            "dtype": self._dtype,
        }
