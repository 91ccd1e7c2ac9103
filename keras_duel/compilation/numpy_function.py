"""Evaluates a small traced graph in NumPy.

One call into TensorFlow costs as much as about 100 NumPy operations on small arrays, and acting in
a single environment makes one at every step.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.network import NetworkRunner

type Kernel = Callable[..., Any]

# Above this many multiplications, a forward pass takes longer than a call into TensorFlow does.
_MAX_FORWARD_SIZE = 1_500_000
# Above this many multiplications, BLAS starts threads that would compete with the learner.
_MAX_PRODUCT_SIZE = 1 << 18

_KERNELS: dict[str, Kernel] = {
    "Abs": np.abs,
    "AddV2": np.add,
    "BiasAdd": np.add,
    "ConcatV2": lambda *arguments: np.concatenate(arguments[:-1], int(arguments[-1])),
    "Equal": np.equal,
    "Greater": np.greater,
    "Identity": np.asarray,
    "Log1p": np.log1p,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "ReadVariableOp": np.asarray,
    "RealDiv": np.divide,
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": np.ndarray.reshape,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "StopGradient": np.asarray,
    "Sub": np.subtract,
}


def _multiply_matrices(rows: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    if len(rows) <= (count := max(_MAX_PRODUCT_SIZE // kernel.size, 1)):
        return rows.dot(kernel)  # Unlike `matmul`, this always lets the learner's thread run.
    return np.concatenate([rows[i : i + count].dot(kernel) for i in range(0, len(rows), count)])


def _create_kernel(op: tf.Operation) -> Kernel:
    """Raises KeyError for an op that has none."""
    match op.type:
        case "Const":
            value = tf.make_ndarray(op.get_attr("value"))
            return lambda: value
        case "Cast":
            return operator.methodcaller("astype", op.get_attr("DstT").as_numpy_dtype)
        case "LeakyRelu" if 0 <= (slope := op.get_attr("alpha")) <= 1:
            return lambda x: np.maximum(x, slope * x)
        case "MatMul" if not (op.get_attr("transpose_a") or op.get_attr("transpose_b")):
            return _multiply_matrices
        case "Mean":
            keepdims = op.get_attr("keep_dims")

            def compute_mean(x: np.ndarray, axes: np.ndarray) -> np.ndarray:
                sums = np.add.reduce(x, tuple(axes.flat), keepdims=keepdims)
                return sums * (sums.size / x.size)

            return compute_mean
    return _KERNELS[op.type]


class NumpyFunction:
    """The first output of a `CompiledFunction`, for the variables' values at the last `refresh`.

    Raises:
        KeyError: The graph has an op that is not supported.
    """

    uses_xla = False

    def __init__(self, function: CompiledFunction, variables: Sequence[tf.Variable]) -> None:
        graph, by_handle = function.concrete.graph, {id(x.handle): x for x in variables}
        self._input_count = len(graph.inputs) - len(function.captured)
        self._variables = [by_handle[id(handle)] for handle in function.captured]
        slots = {tensor.name: slot for slot, tensor in enumerate(graph.inputs)}
        varying_slots = set(range(self._input_count))
        # Steps that do not depend on the inputs run only in `refresh`.
        self._constant_steps: list[tuple[int, Kernel, list[int]]] = []
        self._steps: list[tuple[int, Kernel, list[int]]] = []
        for op in graph.get_operations():
            if op.type in ("Placeholder", "NoOp"):
                continue
            kernel, arguments = _create_kernel(op), [slots[tensor.name] for tensor in op.inputs]
            slots[op.outputs[0].name] = slot = len(slots)
            if varying_slots.intersection(arguments):
                varying_slots.add(slot)
            steps = self._steps if slot in varying_slots else self._constant_steps
            steps.append((slot, kernel, arguments))
        self._output_slot = slots[graph.outputs[0].name]
        self._values: list[Any] = [None] * len(slots)

    def refresh(self) -> None:
        for slot, variable in enumerate(self._variables, self._input_count):
            self._values[slot] = variable.numpy()
        self._run_steps(self._constant_steps)

    def compute_first_output(self, arrays: list[np.ndarray]) -> np.ndarray:
        self._values[: self._input_count] = arrays
        self._run_steps(self._steps)
        return self._values[self._output_slot]

    @np.errstate(all="ignore")
    def _run_steps(self, steps: list[tuple[int, Kernel, list[int]]]) -> None:
        values = self._values
        get_value = values.__getitem__
        for slot, kernel, arguments in steps:
            values[slot] = kernel(*map(get_value, arguments))


def create_numpy_q_function(network: NetworkRunner, row_count: int) -> NumpyFunction | None:
    """Returns None unless NumPy supports the network, and is faster on `row_count` rows."""
    is_small = row_count * network.q_network.model.count_params() <= _MAX_FORWARD_SIZE
    if is_small and network.execution.precision == "float32":
        with contextlib.suppress(KeyError):
            return NumpyFunction(network.compile_q_function(), network.variables)
    return None
