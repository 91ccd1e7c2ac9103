"""The interface of a runtime that executes an export."""

import abc
from collections.abc import Callable

import numpy as np

from keras_duel.inference.signature import NamedArrays


class Runner(abc.ABC):
    """An open export."""

    @abc.abstractmethod
    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        """Returns every output for a batch of at least one row."""

    def create_action_fn(self, input_name: str) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a function from a batch of one, for the only input, to the `action` output."""
        return lambda batch: self({input_name: batch})["action"]


def run_in_batches(
    run: Callable[[NamedArrays], NamedArrays], inputs: NamedArrays, batch_size: int
) -> NamedArrays:
    row_count = len(next(iter(inputs.values())))
    if row_count <= batch_size:
        return run(inputs)
    results = [
        run({name: array[start : start + batch_size] for name, array in inputs.items()})
        for start in range(0, row_count, batch_size)
    ]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
