"""Heads: the layers that map a torso's features to Q-values."""

import abc
import functools
import itertools
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_duel.networks.aggregation import DuelingAggregation
from keras_duel.networks.layer_factory import LayerFactory
from keras_duel.networks.noisy_dense import Noise
from keras_duel.networks.stream_activation import StreamActivation

#: A tensor of the active Keras backend.
type Tensor = Any


class QNetworkOutputs(NamedTuple):
    """The result of one forward pass. Every tensor is float32, with the batch as its first axis.

    Attributes:
        q_values: `(batch, actions)`.
        value: `(batch, 1)`, from a dueling head.
        advantage: `(batch, actions)`, from a dueling head; `value + advantage == q_values`.
        logits: `(batch, actions, atoms)`, from a distributional head.
        support: `(batch, actions, atoms)`, the returns that `logits` refer to.
        auxiliary: Further outputs of the head, by name.
        baseline: `(batch, 1)`, from a model with a `ValueScale`. The other tensors are then
            normalised, and Q in reward units is `scale * q_values + baseline`.
    """

    q_values: Tensor
    value: Tensor | None = None
    advantage: Tensor | None = None
    logits: Tensor | None = None
    support: Tensor | None = None
    auxiliary: dict[str, Tensor] | None = None
    baseline: Tensor | None = None

    def denormalize(self, scale: Tensor) -> QNetworkOutputs:
        """Returns Q, its streams and the support in reward units."""
        if (baseline := self.baseline) is None:
            return self
        outputs = self._replace(q_values=scale * self.q_values + baseline, baseline=None)
        if self.support is not None:
            outputs = outputs._replace(support=scale * self.support + ops.expand_dims(baseline, -1))
        if self.value is None:
            return outputs
        return outputs._replace(
            value=scale * self.value + baseline, advantage=scale * self.advantage
        )


class QHead(abc.ABC):
    """Maps features `(batch, feature_size)` to `QNetworkOutputs`.

    A head is not a Keras layer: the model adopts `layers` as its own attributes. A `.keras` file
    keys weights by those attribute names and their order, so both are part of the file format.

    Attributes:
        layers: The head's layers by attribute name, set by `build`.
        float32_layers: The names of the layers that compute in float32 under any precision.
        output_layers: The names of the streams' last layers.
        atom_count: The outputs for each action.
        activation: The nonlinearity of the hidden layers.
        aggregation: The mode that joins value and advantage; None for a single stream.
    """

    layers: dict[str, keras.Layer]
    float32_layers: tuple[str, ...]
    output_layers: tuple[str, ...] = ()
    atom_count = 1
    activation = StreamActivation()
    aggregation: str | None = None

    @abc.abstractmethod
    def build(self, factory: LayerFactory, feature_size: int, units: int, num_actions: int) -> None:
        """Creates and builds `layers`, with `units` in each hidden layer."""

    @abc.abstractmethod
    def __call__(
        self, features: Tensor, training: bool | None, noise: Noise | None = None
    ) -> QNetworkOutputs:
        """Runs the head on a batch of features. Only a head with noisy layers gets `noise`."""

    @property
    def supports_value_scale(self) -> bool:
        """Whether `get_scale_weights` can change the units of Q."""
        return bool(self.output_layers)

    def get_scale_weights(self) -> list[keras.Variable]:
        """Returns the weights that Q is proportional to. The first is the bias that shifts Q."""
        layers = [self.layers[name] for name in self.output_layers]
        return sorted(
            (x for layer in layers for x in layer.weights), key=lambda x: x.name != "bias"
        )


class StreamHead(QHead):
    """A head of one or two streams, each with one hidden layer."""

    @abc.abstractmethod
    def compute_atoms(self, features: Tensor, training: bool | None, noise: Noise | None) -> Tensor:
        """Returns the joined streams as `(batch, actions, atom_count)`."""

    def _run_streams(self, features: Tensor, noise: Noise | None) -> list[Tensor]:
        layers = list(self.layers.values())
        if noise is not None:
            # One draw serves all layers, because XLA is slow to compile each random op.
            ends = list(itertools.accumulate(sum(layer.kernel.shape) for layer in layers))
            parts = ops.split(noise(ops.shape(features)[0], ends[-1]), ends[:-1], axis=1)
            layers = [functools.partial(x, samples=y) for x, y in zip(layers, parts, strict=True)]
        streams = itertools.batched(layers, 2, strict=True)
        return [output(self.activation(hidden(features))) for hidden, output in streams]

    def _split_atoms(self, outputs: Tensor) -> Tensor:
        batch_shape = (-1,) if len(outputs.shape) == 2 else ops.shape(outputs)[:-1]
        count = self.atom_count
        return ops.reshape(outputs, (*batch_shape, outputs.shape[-1] // count, count))


class SingleStreamHead(StreamHead):
    """One hidden layer, then one output for each action (Mnih et al. 2015)."""

    float32_layers = output_layers = ("q_head",)

    def build(self, factory: LayerFactory, feature_size: int, units: int, num_actions: int) -> None:
        output_size = num_actions * self.atom_count
        hidden, output = factory.create_stream("q_values", feature_size, units, output_size)
        self.layers = {"q_hidden": hidden, "q_head": output}

    def __call__(
        self, features: Tensor, training: bool | None, noise: Noise | None = None
    ) -> QNetworkOutputs:
        return QNetworkOutputs(*self._run_streams(features, noise))

    def compute_atoms(self, features: Tensor, training: bool | None, noise: Noise | None) -> Tensor:
        return self._split_atoms(*self._run_streams(features, noise))


class DuelingHead(StreamHead):
    """A value stream and an advantage stream (Wang et al. 2016)."""

    float32_layers = output_layers = ("value_head", "advantage_head")

    def __init__(self, aggregate: DuelingAggregation, torso_gradient_scale: float) -> None:
        self.aggregation = aggregate.mode
        self._aggregate = aggregate
        self._torso_gradient_scale = torso_gradient_scale

    def build(self, factory: LayerFactory, feature_size: int, units: int, num_actions: int) -> None:
        self.layers = layers = {}
        for name, size in ("value", 1), ("advantage", num_actions):
            stream = factory.create_stream(name, feature_size, units, size * self.atom_count)
            layers[f"{name}_hidden"], layers[f"{name}_head"] = stream
        self._aggregate([keras.KerasTensor((None, size)) for size in (1, num_actions)])

    def __call__(
        self, features: Tensor, training: bool | None, noise: Noise | None = None
    ) -> QNetworkOutputs:
        value, advantage = self._run_streams(self._scale_gradient(features, training), noise)
        q_values = self._aggregate([value, advantage])
        return QNetworkOutputs(q_values, value, self._aggregate.center(advantage))

    def compute_atoms(self, features: Tensor, training: bool | None, noise: Noise | None) -> Tensor:
        streams = self._run_streams(self._scale_gradient(features, training), noise)
        value, advantage = map(self._split_atoms, streams)
        return value + self._aggregate.center(advantage, axis=-2)

    def _scale_gradient(self, features: Tensor, training: bool | None) -> Tensor:
        if training is False:
            return features
        detached = ops.stop_gradient(features)
        return detached + (features - detached) * self._torso_gradient_scale
