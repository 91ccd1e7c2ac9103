"""Stock torsos: the layers that both streams share. Each returns `(batch, features)`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_duel.networks.features import LARGE_IMAGE_SIDE, Feature
from keras_duel.networks.layer_factory import LayerFactory
from keras_duel.networks.traversal import find_layers

type Shape = tuple[Any, ...]


class _SequentialTorso(keras.layers.Layer):
    """Layers applied in order, created once the input's shape is known."""

    def __init__(self, *, layer_norm: bool = False, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer_norm = layer_norm
        self.seed = seed

    def _create_layers(self, shape: Shape, factory: LayerFactory) -> list[keras.Layer]:
        raise NotImplementedError

    def _create_flatten(self) -> keras.Layer:
        return keras.layers.Flatten(data_format="channels_last", dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        self.chain = self._create_layers(
            tuple(input_shape[1:]), LayerFactory(self.seed, self.dtype_policy)
        )
        if self.layer_norm:
            self.chain.append(
                keras.layers.LayerNormalization(epsilon=1e-5, dtype=self.dtype_policy)
            )
        shape = tuple(input_shape)
        for layer in self.chain:
            layer.trainable = self.trainable
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self._output_size = shape[-1]

    def call(self, x: Any) -> Any:
        for layer in self.chain:
            # Flattening a matrix changes nothing, but would add shape computations to the graph.
            if len(x.shape) != 2 or not isinstance(layer, keras.layers.Flatten):
                x = layer(x)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self._output_size

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layer_norm": self.layer_norm, "seed": self.seed}


@keras.saving.register_keras_serializable("keras_duel")
class MLPTorso(_SequentialTorso):
    """Flattens its input and applies a ReLU layer for each width in `units`.

    Args:
        units: The width of each layer.
        **kwargs: `layer_norm=True` normalises the output, and `seed` fixes the initial weights.
            Other arguments are those of `keras.Layer`.
    """

    def __init__(self, units: Sequence[int] = (256,), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = tuple(units)

    def _create_layers(self, shape: Shape, factory: LayerFactory) -> list[keras.Layer]:
        sizes = zip((math.prod(shape), *self.units), self.units, strict=False)
        return [
            self._create_flatten(),
            *(factory.create_dense(*size, activation="relu") for size in sizes),
        ]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": list(self.units)}


@keras.saving.register_keras_serializable("keras_duel")
class NatureTorso(_SequentialTorso):
    """The papers' convolutions: 32@8x8/4, 64@4x4/2, 64@3x3/1.

    Args:
        layer_norm: Normalise the output.
        seed: Seed for the initial weights.
        **kwargs: Arguments of `keras.Layer`, such as `name`.
    """

    def _create_layers(self, shape: Shape, factory: LayerFactory) -> list[keras.Layer]:
        if len(shape) != 3 or min(shape[:2]) < 36:
            raise ValueError(
                f"The Nature torso needs images of at least 36x36. Received shape {shape}. The "
                "compact torso takes any size."
            )
        return [
            factory.create_convolution(shape[-1], 32, (8, 8), strides=4),
            factory.create_convolution(32, 64, (4, 4), strides=2),
            factory.create_convolution(64, 64, (3, 3)),
            self._create_flatten(),
        ]


@keras.saving.register_keras_serializable("keras_duel")
class CompactTorso(_SequentialTorso):
    """Small convolutions whose receptive fields cover every pixel of an image of any size.

    On 84x84 they are 32@6x6/6, 32@4x4/2, 64@3x3/1. Under 32 pixels a side there is one 16@3x3.

    Args:
        layer_norm: Normalise the output.
        seed: Seed for the initial weights.
        **kwargs: Arguments of `keras.Layer`, such as `name`.
    """

    def _create_layers(self, shape: Shape, factory: LayerFactory) -> list[keras.Layer]:
        height, width, channels = shape
        patch = math.ceil(height / 14), math.ceil(width / 14)
        if min(height, width) < LARGE_IMAGE_SIDE:
            kernel = max(3, patch[0]), max(3, patch[1])
            convolution = factory.create_convolution(
                channels, 16, kernel, strides=patch, padding="same"
            )
            return [convolution, self._create_flatten()]
        # Without padding, a stride of 2 would skip the last row or column of an odd grid.
        has_odd_grid = math.ceil(height / patch[0]) % 2 or math.ceil(width / patch[1]) % 2
        return [
            factory.create_convolution(channels, 32, patch, strides=patch, padding="same"),
            factory.create_convolution(
                32, 32, (4, 4), strides=2, padding="same" if has_odd_grid else "valid"
            ),
            factory.create_convolution(32, 64, (3, 3)),
            self._create_flatten(),
        ]


@keras.saving.register_keras_serializable("keras_duel")
class PoolingTorso(_SequentialTorso):
    """Two convolutions, each followed by a 2x2 max-pool, so that small movements matter less.

    On 84x84 they are 32@4x4/4 and 32@3x3/1. The first kernel follows the size of the image.

    Args:
        layer_norm: Normalise the output.
        seed: Seed for the initial weights.
        **kwargs: Arguments of `keras.Layer`, such as `name`.
    """

    def _create_layers(self, shape: Shape, factory: LayerFactory) -> list[keras.Layer]:
        height, width, channels = shape
        patch = math.ceil(height / 21), math.ceil(width / 21)
        options = {"padding": "same", "data_format": "channels_last", "dtype": self.dtype_policy}
        return [
            factory.create_convolution(channels, 32, patch, strides=patch, padding="same"),
            keras.layers.MaxPooling2D(2, **options),
            factory.create_convolution(32, 32, (3, 3), padding="same"),
            keras.layers.MaxPooling2D(2, **options),
            self._create_flatten(),
        ]


_IMAGE_TORSOS = {"compact": CompactTorso, "nature": NatureTorso, "pooling": PoolingTorso}


@keras.saving.register_keras_serializable("keras_duel")
class MultiInputTorso(keras.layers.Layer):
    """Concatenates the features of the parts of a nested observation.

    Args:
        image_torsos: For each array, in the order of `keras.tree.flatten`, a torso or None.
        vector_torso: Takes the arrays that have no torso, flattened and concatenated.
    """

    def __init__(
        self,
        image_torsos: Sequence[keras.Layer | None],
        vector_torso: keras.Layer | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_torsos = list(image_torsos)
        self.vector_torso = vector_torso

    def call(self, inputs: Any) -> Any:
        pairs = list(zip(self.image_torsos, keras.tree.flatten(inputs), strict=True))
        outputs = [torso(x) for torso, x in pairs if torso is not None]
        if self.vector_torso is not None:
            flat = [ops.reshape(x, (-1, math.prod(x.shape[1:]))) for t, x in pairs if t is None]
            outputs.append(self.vector_torso(ops.concatenate(flat, axis=1)))
        return ops.concatenate(outputs, axis=1)

    def get_config(self) -> dict[str, Any]:
        torsos = {"image_torsos": list(self.image_torsos), "vector_torso": self.vector_torso}
        return super().get_config() | keras.saving.serialize_keras_object(torsos)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MultiInputTorso:
        torsos = {name: config[name] for name in ("image_torsos", "vector_torso")}
        return cls(**config | keras.saving.deserialize_keras_object(torsos))


def create_default_torso(
    features: Sequence[Feature],
    *,
    image_torso: str | None = None,
    units: Sequence[int] = (256,),
    layer_norm: bool = False,
    seed: int | None = None,
    dtype: Any = None,
) -> keras.Layer:
    """Selects a torso for the input. Without `image_torso`, 84x84 gets `NatureTorso`."""
    factory = LayerFactory(seed, dtype)

    def create_options() -> dict[str, Any]:
        return {"layer_norm": layer_norm, "seed": factory.generate_seed(), "dtype": dtype}

    def create_image_torso(feature: Feature) -> keras.Layer:
        default = "nature" if feature.image_size == (84, 84) else "compact"
        return _IMAGE_TORSOS[image_torso or default](**create_options())

    image_torsos = [create_image_torso(feature) if feature.layout else None for feature in features]
    vector_torso = MLPTorso(units, **create_options()) if None in image_torsos else None
    if features[0].path:
        return MultiInputTorso(image_torsos, vector_torso, dtype=dtype)
    return image_torsos[0] or vector_torso


def requires_fixed_size(torso: keras.Layer) -> bool:
    return isinstance(torso, _SequentialTorso | MultiInputTorso)


def is_sequence_torso(torso: keras.Layer) -> bool:
    """Whether the torso has layers for sequences, and none for images."""
    layers = find_layers(torso).values()
    names = [type(layer).__name__ for layer in layers]
    sequence_types = keras.layers.RNN, keras.layers.MultiHeadAttention
    has_sequence_layer = any(isinstance(x, sequence_types) for x in layers) or any(
        x.endswith("1D") for x in names
    )
    return has_sequence_layer and not any(name.endswith("2D") for name in names)
