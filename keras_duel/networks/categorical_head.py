"""A head that predicts the probability of each of a set of returns."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_duel.networks.distributional_head import DistributionalHead
from keras_duel.networks.heads import QNetworkOutputs, StreamHead, Tensor
from keras_duel.networks.layer_factory import LayerFactory

_INITIAL_LIMIT = 150.0


def create_adaptive_support(limit: float, unit: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns atoms over ±limit, evenly spaced within ±unit and geometrically beyond, and logits.

    The logits make distant atoms improbable at first. Otherwise their noise would dominate Q.
    """
    ratios = np.sinh(np.linspace(-1, 1, count) * np.arcsinh(2 * limit / unit)) / 2
    return unit * ratios, -np.log1p(ratios**2)


class Support(keras.layers.Layer):
    """The ascending returns that a categorical head chooses among, and their prior logits."""

    def __init__(self, atom_count: int, limit: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False, "dtype": "float32"})
        values = create_adaptive_support(_INITIAL_LIMIT, 1.0, atom_count)
        if limit is not None:
            values = np.linspace(-limit, limit, atom_count), np.zeros(atom_count)
        self.atoms, self.prior_logits = (
            self.add_weight((atom_count,), "zeros", trainable=False, autocast=False, name=name)
            for name in ("atoms", "prior_logits")
        )
        self.atoms.assign(values[0])
        self.prior_logits.assign(values[1])
        self.built = True


class CategoricalHead(DistributionalHead):
    """A softmax over a support (Bellemare et al. 2017).

    With `support_limit` the atoms are evenly spaced over ±support_limit. With None,
    `learners/support_statistics.py` fits them to the rewards.
    """

    def __init__(self, streams: StreamHead, atom_count: int, support_limit: float | None) -> None:
        super().__init__(streams, atom_count)
        self.support_limit = support_limit

    def build(self, factory: LayerFactory, feature_size: int, units: int, num_actions: int) -> None:
        super().build(factory, feature_size, units, num_actions)
        self.support = Support(self.atom_count, self.support_limit, name="support")
        self.layers["support"] = self.support

    @property
    def supports_value_scale(self) -> bool:
        return self.support_limit is None

    def get_scale_weights(self) -> list[keras.Variable]:
        return [self.support.atoms]

    def decode_atoms(self, atoms: Tensor) -> QNetworkOutputs:
        logits = atoms + self.support.prior_logits
        q_values = ops.sum(ops.softmax(logits) * self.support.atoms, axis=-1)
        return QNetworkOutputs(q_values, logits=logits, support=0 * logits + self.support.atoms)
