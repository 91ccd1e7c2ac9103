"""One interface over the built-in models and any other Keras model that outputs Q-values."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_duel.networks.encoder import ObservationEncoder
from keras_duel.networks.heads import QHead, QNetworkOutputs, Tensor
from keras_duel.networks.models import EncodedQModel
from keras_duel.networks.noisy_dense import Noise
from keras_duel.networks.traversal import find_layers, find_variables
from keras_duel.networks.value_scale import ValueScale


def get_head(layer: object) -> QHead | None:
    """Returns the head of a built-in model, or None for any other object."""
    return layer.head if isinstance(layer, EncodedQModel) else None


class QNetwork:
    """Splits a built model into an encoder and a forward pass with typed outputs.

    Attributes:
        encoder: Shared by the online, target and acting weights. It is empty for a model that
            does its own preprocessing.
        value_scale: Shared in the same way; None if the model's outputs are not normalised.
        has_separate_encoder: Whether `encode` runs the encoder. Otherwise it is the identity, and
            `forward` calls the whole model.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.encoder: ObservationEncoder = (
            model.encoder if get_head(model) else ObservationEncoder([])
        )
        self.value_scale: ValueScale | None = model.value_scale if get_head(model) else None
        self.has_separate_encoder = type(model).call is EncodedQModel.call
        self.is_noisy = self.has_separate_encoder and model.noisy_nets
        self.atom_count = model.head.atom_count if get_head(model) else 1
        #: The weights that are fitted to the data, and not trained.
        self.statistics = self.encoder.weights + getattr(self.value_scale, "weights", [])

    def encode(self, observations: Any) -> Any:
        return self.encoder(observations) if self.has_separate_encoder else observations

    def forward(self, encoded: Any, training: bool, noise: Noise | None = None) -> QNetworkOutputs:
        """Returns normalised outputs; `denormalize(scale)` converts them to reward units."""
        if self.has_separate_encoder:
            return self.model.compute_normalized_outputs(encoded, training, noise)
        return QNetworkOutputs(ops.cast(self.model(encoded, training=training), "float32"))

    @property
    def scale(self) -> Tensor:
        """The reward units in one normalised unit, as a float32 scalar."""
        return ops.convert_to_tensor(getattr(self.value_scale, "scale", 1.0))

    def get_value_scale(self) -> float:
        return float(self.scale)

    def has_frozen_outputs(self) -> bool:
        """Whether any weight of the streams' last layers is frozen."""
        layers = [self.model.head.layers[name] for name in self.model.head.output_layers]
        return not all(weight.trainable for layer in layers for weight in layer.weights)

    def is_trained(self) -> bool:
        """Whether the head's weights differ from those that its seeded initializers give."""
        return any(
            not np.array_equal(layer.kernel, layer.kernel_initializer(layer.kernel.shape))
            for layer in self.model.head.layers.values()
            if isinstance(layer, keras.layers.Dense)
        )

    def has_frozen_torso(self) -> bool:
        """Whether any layer of the torso is frozen."""
        return not all(layer.trainable for layer in find_layers(self.model.torso).values())

    def find_copied_weights(self) -> dict[str, keras.Variable]:
        """Returns the weights that the target network and the actor hold their own copies of."""
        copied = set(map(id, self.model.weights)) - set(map(id, self.statistics))
        return {name: v for name, v in find_variables(self.model).items() if id(v) in copied}

    def find_layer_state(self) -> dict[str, keras.Variable]:
        """Returns the variables that a `.keras` file omits, such as dropout seeds."""
        weights = set(map(id, self.model.weights))
        return {name: v for name, v in find_variables(self.model).items() if id(v) not in weights}
