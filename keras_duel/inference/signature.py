"""Converts between a policy's arrays and the named tensors of its export."""

from dataclasses import dataclass

import numpy as np

from keras_duel.specs.environment import EnvironmentSpec

SIGNATURE = "serving_default"

type NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Signature:
    """The inputs of an export.

    Attributes:
        input_dtypes: By input name: each leaf of the observation in order, then any mask.
        is_32_bit: Whether the graph is for a runtime without 64-bit tensors or a dynamic batch.
    """

    env_spec: EnvironmentSpec
    input_dtypes: dict[str, np.dtype]
    is_32_bit: bool = False

    @property
    def batch_size(self) -> int | None:
        return 1 if self.is_32_bit else None

    def name_inputs(self, arrays: list[np.ndarray], masks: np.ndarray | None) -> NamedArrays:
        """Names and casts a batch. For a masked export, `masks=None` allows every action."""
        if self.env_spec.masked:
            shape = len(arrays[0]), self.env_spec.actions.num_actions
            arrays = [*arrays, np.ones(shape, bool) if masks is None else masks]
        inputs = {}
        for (name, dtype), array in zip(self.input_dtypes.items(), arrays, strict=True):
            inputs[name] = cast = array.astype(dtype, copy=False)
            if cast is not array and dtype.kind != "f" and (cast != array).any():
                raise ValueError(
                    f"The export's input {name!r} is {dtype}, as the bounds of its space allow. "
                    f"Received values from {array.min()} to {array.max()}. Correct the bounds."
                )
        return inputs
