"""Creates the head that a `head_type` names."""

from keras_duel.networks.categorical_head import CategoricalHead
from keras_duel.networks.heads import QHead, StreamHead
from keras_duel.networks.quantile_head import QuantileHead


def create_head(
    head_type: str, streams: StreamHead, num_atoms: int, support_limit: float | None
) -> QHead:
    heads = {
        "scalar": streams,
        "quantile": QuantileHead(streams, num_atoms),
        "categorical": CategoricalHead(streams, num_atoms, support_limit),
    }
    if head_type not in heads:
        raise ValueError(f"head_type must be one of {', '.join(heads)}. Received: {head_type!r}.")
    if support_limit is not None and not (head_type == "categorical" and support_limit > 0):
        raise ValueError(
            'support_limit must be None, or positive with head_type="categorical". Received: '
            f"{support_limit!r} with head_type={head_type!r}."
        )
    return heads[head_type]
