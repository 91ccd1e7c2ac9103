"""The dueling and single-stream Q-networks."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_duel.networks.aggregation import DuelingAggregation
from keras_duel.networks.encoder import ObservationEncoder, build_nested
from keras_duel.networks.features import Feature, infer_features
from keras_duel.networks.head_types import create_head
from keras_duel.networks.heads import (
    DuelingHead,
    QHead,
    QNetworkOutputs,
    SingleStreamHead,
    StreamHead,
    Tensor,
)
from keras_duel.networks.layer_factory import LayerFactory
from keras_duel.networks.noisy_dense import Noise
from keras_duel.networks.stream_activation import StreamActivation
from keras_duel.networks.torsos import create_default_torso, is_sequence_torso, requires_fixed_size
from keras_duel.networks.traversal import find_layers
from keras_duel.networks.value_scale import ValueScale

#: Arguments of the models that are also fields of `Config`.
HEAD_SETTINGS = "head_type", "num_atoms", "support_limit", "noisy_nets", "stream_layer_norm"


class EncodedQModel(keras.Model):
    """An encoder, a torso and a `QHead`. A subclass may replace `head` in its constructor."""

    def __init__(
        self,
        num_actions: int,
        torso: keras.Layer | None = None,
        *,
        stream_units: int | None = None,
        negative_slope: float = 0.0,
        stream_layer_norm: bool = False,
        head_type: str = "scalar",
        num_atoms: int = 51,
        support_limit: float | None = None,
        noisy_nets: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Raw observations must reach the encoder without a cast to bfloat16.
        super().__init__(**kwargs | {"autocast": False})
        if torso is not None and not isinstance(torso, keras.Layer):
            raise TypeError(f"torso must be a Keras 3 layer or None. Received: {torso!r}.")
        self.num_actions = _validate_integer("num_actions", num_actions)
        if stream_units is not None:
            stream_units = _validate_integer("stream_units", stream_units)
        self.stream_units, self.negative_slope = stream_units, negative_slope
        self.stream_layer_norm, self.seed = stream_layer_norm, seed
        self.torso: keras.Layer = torso
        self.head_type, self.support_limit, self.noisy_nets = head_type, support_limit, noisy_nets
        self.num_atoms = _validate_integer("num_atoms", num_atoms, minimum=2)
        self.head = self._create_head(SingleStreamHead())
        self._features: Sequence[Feature] = ()
        self.value_scale: ValueScale | None = None
        self._has_value_scale = False

    def _create_head(self, streams: StreamHead) -> QHead:
        return create_head(self.head_type, streams, self.num_atoms, self.support_limit)

    def build_from_features(self, features: Sequence[Feature], value_scale: bool = False) -> None:
        """Builds the model from input descriptions, which carry more information than shapes.

        With `value_scale`, it gets a `ValueScale`, so that an agent can normalise rewards.
        """
        self._has_value_scale = value_scale
        self._build_exactly(self._adapt_to_torso(features))

    def _build_exactly(self, features: Sequence[Feature]) -> None:
        self._features = tuple(features)
        # Keras records this argument as the model's input shape.
        self.build(build_nested({x.path: (None, *x.shape) for x in features}))

    @property
    def supports_value_scale(self) -> bool:
        """A subclass with its own `call` may compute Q in any way."""
        return type(self).call is EncodedQModel.call and self.head.supports_value_scale

    def adopt_defaults(self, saved: EncodedQModel) -> None:
        """Takes from a saved model of equal layers what earlier defaults made different."""
        self.negative_slope, self.head.activation = saved.negative_slope, saved.head.activation
        self._has_value_scale &= saved._has_value_scale
        for name in "encoder", "value_scale":
            current, replacement = getattr(self, name), getattr(saved, name)
            # Keras has no public way to replace a layer of a built model.
            if current and replacement:
                self._tracker.replace_tracked_value("layers", current, replacement)
                setattr(self, name, replacement)
            elif current:
                self._tracker.untrack(current)
                self._delete_tracking(name)
                setattr(self, name, None)

    def _adapt_to_torso(self, features: Sequence[Feature]) -> list[Feature]:
        """A matrix is a sequence, and not a grey image, for a torso such as an LSTM."""
        is_sequence = self.torso is not None and is_sequence_torso(self.torso)
        return [
            dataclasses.replace(x, layout=None) if is_sequence and x.layout == "hw" else x
            for x in features
        ]

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        has_fixed_size = self.torso is None or requires_fixed_size(self.torso)
        features = self._features or self._adapt_to_torso(
            infer_features(input_shape, has_fixed_size)
        )
        factory = LayerFactory(self.seed, self.dtype_policy, self.noisy_nets)
        self.encoder = ObservationEncoder(features, name="encoder", dtype=self.dtype_policy)
        torso_seed = factory.generate_seed()
        if self.torso is None:
            self.torso = create_default_torso(features, seed=torso_seed, dtype=self.dtype_policy)
        torso_shape = self.torso(self.encoder.compute_output_spec()).shape[1:]
        # Axes of unknown size, such as time, stay in the output.
        self._output_axes = (None,) * (len(torso_shape) - 1) if None in torso_shape else ()
        self._feature_size = math.prod(torso_shape[len(self._output_axes) :])
        if self.stream_units is None:
            self.stream_units = 512 if any(feature.layout for feature in features) else 256
        self.head.activation = StreamActivation(self.negative_slope, self.stream_layer_norm)
        self.head.build(factory, self._feature_size, self.stream_units, self.num_actions)
        for name, layer in self.head.layers.items():
            setattr(self, name, layer)
        if self.noisy_nets:
            self.seed_generator = keras.random.SeedGenerator(factory.generate_seed())
        if self._has_value_scale:
            self.value_scale = ValueScale(self._feature_size, name="value_scale")

    def compute_features(self, encoded: Any, training: bool | None) -> Tensor:
        """Runs the torso on the output of `self.encoder`."""
        features = self.torso(encoded, training=training)
        if len(features.shape) != 2 + len(self._output_axes):
            features = ops.reshape(features, (-1, self._feature_size))
        return features

    def _sample_noise(self, row_count: Tensor, size: int) -> Tensor:
        return keras.random.normal((row_count, size), seed=self.seed_generator)

    def compute_normalized_outputs(
        self, encoded: Any, training: bool | None, noise: Noise | None = None
    ) -> QNetworkOutputs:
        """Without `noise`, noisy layers draw their own in training, and otherwise have none."""
        if self.noisy_nets and training and noise is None:
            noise = self._sample_noise
        features = self.compute_features(encoded, training)
        outputs = self.head(features, training, noise if self.noisy_nets else None)
        if self.value_scale is None:
            return outputs
        return outputs._replace(baseline=self.value_scale(features))

    def compute_outputs(self, encoded: Any, training: bool | None = None) -> QNetworkOutputs:
        """Runs the torso and the head on the output of `self.encoder`. Returns reward units."""
        outputs = self.compute_normalized_outputs(encoded, training)
        return outputs if self.value_scale is None else outputs.denormalize(self.value_scale.scale)

    def _count_batch_axes(self, shape: tuple[Any, ...]) -> int:
        """Takes the shape of the first input array."""
        feature = self.encoder.parts[0].feature
        count = len(shape) - len(feature.shape)
        return count if count > 1 and feature.matches(tuple(shape[count:])) else 1

    def call(
        self, observations: Any, training: bool | None = None, return_streams: bool = False
    ) -> Any:
        first = self.encoder.parts[0].feature.extract(observations)
        if (count := self._count_batch_axes(tuple(first.shape))) > 1:
            observations = keras.tree.map_structure(
                lambda x: ops.reshape(x, (-1, *x.shape[count:])), observations
            )
        outputs = self.compute_outputs(self.encoder(observations), training)
        result = (outputs.value, outputs.advantage) if return_streams else outputs.q_values
        if count == 1:
            return result
        batch_shape = ops.shape(first)[:count]
        return keras.tree.map_structure(
            lambda x: ops.reshape(x, (*batch_shape, x.shape[-1])), result
        )

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, ...]:
        self.build(input_shape)
        shape = tuple(self.encoder.parts[0].feature.extract(input_shape))
        return *shape[: self._count_batch_axes(shape)], *self._output_axes, self.num_actions

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """Traces `call`, which unlike `compute_output_shape` knows the dtypes and the arguments."""
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras's own default signature needs an earlier call, and makes every input float32."""
        if input_signature is None and self._features:
            specs = {
                x.path: keras.InputSpec(x.input_dtype, (None, *x.shape)) for x in self._features
            }
            input_signature = [build_nested(specs)]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        parts = self.encoder.parts if self.built else []
        modes = {path: layer.quantization_mode for path, layer in find_layers(self).items()}
        return super().get_config() | {
            "quantized_layers": {path: mode for path, mode in modes.items() if mode},
            "num_actions": self.num_actions,
            "torso": keras.saving.serialize_keras_object(self.torso),
            "stream_units": self.stream_units,
            "negative_slope": self.negative_slope,
            **{name: getattr(self, name) for name in HEAD_SETTINGS},
            "seed": self.seed,
            "value_scale": self._has_value_scale,
            "features": [dataclasses.asdict(part.feature) for part in parts],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        torso, features = (
            keras.saving.deserialize_keras_object(config.pop(name), custom_objects)
            for name in ("torso", "features")
        )
        quantized_layers = config.pop("quantized_layers", {})
        has_value_scale = config.pop("value_scale", False)
        model = cls(torso=torso, **config)
        model._has_value_scale = has_value_scale
        if features:
            model._build_exactly(list(map(Feature.from_config, features)))
        for path, layer in find_layers(model).items():
            if path in quantized_layers and not layer.quantization_mode:
                layer.quantize(quantized_layers[path])
        return model

    def get_build_config(self) -> None:
        """Returns None, because `from_config` builds the model from its features."""


@keras.saving.register_keras_serializable("keras_duel")
class QModel(EncodedQModel):
    """The single-stream baseline: observations to float32 Q-values `(batch, num_actions)`.

    Args:
        num_actions: Number of discrete actions.
        torso: Any Keras layer; see `DuelingQModel`.
        stream_units: Width of the hidden layer; None is 512 for images, else 256.
        negative_slope: Slope of that layer's ReLU below zero.
        stream_layer_norm: Normalise that layer before its ReLU.
        head_type: `"scalar"`, `"quantile"` or `"categorical"`; see `DuelingQModel`.
        num_atoms: Quantiles or categories for each action.
        support_limit: Fixes a categorical head's atoms; see `DuelingQModel`.
        noisy_nets: Learned noise on the head's weights, in training only.
        seed: Seed for the initial weights of the layers that the model creates.
        **kwargs: Arguments of `keras.Model`, such as `name` and `dtype`.

    Example:
        q_values = QModel(num_actions=2)(np.zeros((1, 4), "float32"))
    """


@keras.saving.register_keras_serializable("keras_duel")
class DuelingQModel(EncodedQModel):
    """A dueling network: observations to float32 Q-values `(batch, num_actions)`.

    Args:
        num_actions: Number of discrete actions.
        torso: Any Keras layer. It receives float, channels-last input, with uint8 images scaled to
            [0, 1]. None selects one from the input shape.
        stream_units: Width of each stream's hidden layer; None is 512 for images, else 256.
        aggregation: `"mean"`, `"max"` or `"naive"`; see `DuelingAggregation`.
        torso_gradient_scale: Factor on the gradient that enters the torso, where the gradients of
            the two streams are summed. It is not applied in a call with `training=False`.
        negative_slope: Slope below zero of the ReLU in each stream's hidden layer.
        stream_layer_norm: Normalise that layer before its ReLU.
        head_type: `"scalar"`, or `"quantile"` or `"categorical"` for a distribution of returns,
            whose mean is Q.
        num_atoms: Quantiles or categories for each action.
        support_limit: A categorical head's atoms are evenly spaced over ±support_limit. With None
            an agent fits them to its rewards.
        noisy_nets: Learned noise on the streams' weights, in training only.
        seed: Seed for the initial weights of the layers that the model creates.
        **kwargs: Arguments of `keras.Model`, such as `name` and `dtype`.

    Example:
        model = DuelingQModel(num_actions=6)
        frames = np.zeros((1, 4, 84, 84), "uint8")
        q_values = model(frames)
        value, advantage = model.streams(frames)
    """

    def __init__(
        self,
        num_actions: int,
        torso: keras.Layer | None = None,
        *,
        stream_units: int | None = None,
        aggregation: str = "mean",
        torso_gradient_scale: float = 2**-0.5,
        negative_slope: float = 0.0,
        stream_layer_norm: bool = False,
        head_type: str = "scalar",
        num_atoms: int = 51,
        support_limit: float | None = None,
        noisy_nets: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_actions,
            torso,
            stream_units=stream_units,
            negative_slope=negative_slope,
            stream_layer_norm=stream_layer_norm,
            head_type=head_type,
            num_atoms=num_atoms,
            support_limit=support_limit,
            noisy_nets=noisy_nets,
            seed=seed,
            **kwargs,
        )
        self.aggregation = aggregation
        self.torso_gradient_scale = torso_gradient_scale
        self.aggregate = DuelingAggregation(aggregation, name="q_values")
        self.head = self._create_head(DuelingHead(self.aggregate, torso_gradient_scale))

    def streams(self, observations: Any, training: bool | None = None) -> tuple[Tensor, Tensor]:
        """Returns the value `(batch, 1)` and the centred advantages, which sum to Q.

        Args:
            observations: A batch, as for a call of the model.
            training: Whether layers such as dropout run in training mode.
        """
        if type(self).call is EncodedQModel.call:
            return self(observations, training=training, return_streams=True)
        self(observations)  # Builds a subclass, whose own `call` may not return the streams.
        return EncodedQModel.call(self, observations, training, return_streams=True)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "aggregation": self.aggregation,
            "torso_gradient_scale": self.torso_gradient_scale,
        }


def _validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}. Received: {value!r}.")
    return int(value)
