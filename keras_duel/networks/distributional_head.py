"""The base of heads that predict a distribution of returns."""

import abc

from keras import ops

from keras_duel.networks.heads import QHead, QNetworkOutputs, StreamHead, Tensor
from keras_duel.networks.layer_factory import LayerFactory
from keras_duel.networks.noisy_dense import Noise


class DistributionalHead(QHead):
    """Gives the streams of a scalar head `atom_count` outputs in place of each one."""

    def __init__(self, streams: StreamHead, atom_count: int) -> None:
        self._streams, self.atom_count, self.aggregation = streams, atom_count, streams.aggregation
        self.float32_layers, self.output_layers = streams.float32_layers, streams.output_layers

    @abc.abstractmethod
    def decode_atoms(self, atoms: Tensor) -> QNetworkOutputs:
        """Converts `(batch, actions, atoms)` outputs to `q_values`, `logits` and `support`."""

    def build(self, factory: LayerFactory, feature_size: int, units: int, num_actions: int) -> None:
        self._streams.atom_count = self.atom_count
        self._streams.build(factory, feature_size, units, num_actions)
        self.layers = dict(self._streams.layers)

    def __call__(
        self, features: Tensor, training: bool | None, noise: Noise | None = None
    ) -> QNetworkOutputs:
        self._streams.activation = self.activation
        outputs = self.decode_atoms(self._streams.compute_atoms(features, training, noise))
        if self.aggregation is None:
            return outputs
        # The streams are joined before the decoding, so their own outputs do not sum to Q.
        reduce = ops.max if self.aggregation == "max" else ops.mean
        value = reduce(outputs.q_values, axis=-1, keepdims=True)
        return outputs._replace(value=value, advantage=outputs.q_values - value)
