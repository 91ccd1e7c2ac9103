"""Layers and models. They use `keras.ops` alone, so they run on any Keras backend."""

from keras_duel.networks.aggregation import DuelingAggregation
from keras_duel.networks.models import DuelingQModel, QModel
from keras_duel.networks.torsos import (
    CompactTorso,
    MLPTorso,
    MultiInputTorso,
    NatureTorso,
    PoolingTorso,
)

__all__ = [
    "CompactTorso",
    "DuelingAggregation",
    "DuelingQModel",
    "MLPTorso",
    "MultiInputTorso",
    "NatureTorso",
    "PoolingTorso",
    "QModel",
]
