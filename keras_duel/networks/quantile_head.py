"""A head that predicts quantiles of the return."""

from keras import ops

from keras_duel.networks.distributional_head import DistributionalHead
from keras_duel.networks.heads import QNetworkOutputs, Tensor


class QuantileHead(DistributionalHead):
    """Equally likely returns, at the fractions (i + 1/2) / atom_count (Dabney et al. 2018)."""

    def decode_atoms(self, atoms: Tensor) -> QNetworkOutputs:
        return QNetworkOutputs(ops.mean(atoms, axis=-1), logits=0 * atoms, support=atoms)
