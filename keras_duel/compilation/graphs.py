"""Traces functions once, and calls them with as little Python overhead as possible."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from keras_duel.compilation.fingerprint import compute_graph_fingerprint
from keras_duel.compilation.onednn import register_onednn_function
from keras_duel.replay.storage import ALIGNMENT

_MIN_ZERO_COPY_BYTES = 1 << 20
#: By cache key: a concrete function, its use of XLA, and for each captured input either the index
#: of a variable or a constant.
_traces: dict[Hashable, tuple[Any, bool, list[int | tf.Tensor]]] = {}


#: XLA never frees an executable, so equal graphs must run as one function. By fingerprint.
_xla_functions: dict[Hashable, Any] = {}


def convert_without_copy(array: np.ndarray) -> tf.Tensor:
    """Converts an array that will not be modified again. A large, aligned one is not copied."""
    if array.nbytes < _MIN_ZERO_COPY_BYTES or array.ctypes.data % ALIGNMENT:
        return tf.constant(array)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def flatten_present(structure: Any) -> list[Any]:
    """Returns the leaves that are not None, in the order that `CompiledFunction` takes them."""
    return [leaf for leaf in tf.nest.flatten(structure) if leaf is not None]


def map_present(function: Callable[[Any], Any], structure: Any) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else function(x), structure)


def supports_xla(function: Any, *arguments: Any) -> bool:
    """Whether XLA implements every op of a `jit_compile` function. The function is not run."""
    try:
        function.experimental_get_compiler_ir(*arguments)(stage="hlo")
    except ValueError, tf.errors.OpError:
        return False
    return True


def _identify_function(concrete: Any, signature: list[tf.TensorSpec]) -> Hashable:
    output_names = repr(tf.nest.map_structure(lambda _: 0, concrete.structured_outputs))
    return compute_graph_fingerprint(concrete), output_names, *signature


class CompiledFunction:
    """A function traced once, which takes its flattened arguments and returns a flat list.

    For a small network, binding arguments to a signature costs as much as the arithmetic, so a
    call goes directly to the eager runtime.

    Args:
        body: The Python function.
        *examples: Nested arrays that give the signature. Each first axis may vary between calls.
        xla: Compile with XLA, unless it lacks one of the ops.
        variables: Every variable that `body` uses.
        cache_key: Equal keys promise equal graphs over corresponding `variables`. Such functions
            share one trace and its XLA executables. With None in the key, each is traced, and equal
            graphs share their executables.
    """

    def __init__(
        self,
        body: Callable[..., Any],
        *examples: Any,
        xla: bool,
        variables: Sequence[tf.Variable],
        cache_key: tuple[Hashable, ...],
    ) -> None:
        inputs = flatten_present(examples)
        signature = [tf.TensorSpec((None, *x.shape[1:])[: x.ndim], x.dtype) for x in inputs]
        key = None if None in cache_key else (cache_key, xla, len(variables), *signature)

        def call_body(*tensors: tf.Tensor) -> Any:
            remaining = iter(tensors)
            return body(*map_present(lambda _: next(remaining), examples))

        if (trace := _traces.get(key)) is None:
            function = tf.function(call_body, signature, autograph=False, jit_compile=xla)
            concrete = function.get_concrete_function()
            indices = {id(variable.handle): i for i, variable in enumerate(variables)}
            fingerprint = _identify_function(concrete, signature) if xla and not key else None
            # Stock components, the only ones with a key, are known to compile.
            is_known = fingerprint is None or fingerprint in _xla_functions
            if not is_known and not supports_xla(function, *map(tf.constant, inputs)):
                concrete = tf.function(
                    call_body, signature, autograph=False
                ).get_concrete_function()
                xla, fingerprint = False, None
            captures = [indices.get(id(x), x) for x in concrete.captured_inputs]
            if fingerprint:
                concrete = _xla_functions.setdefault(fingerprint, concrete)
            trace = concrete, xla, captures
            if key:
                _traces[key] = trace
        self.concrete, self.uses_xla, captures = trace
        self.captured = [variables[x].handle if isinstance(x, int) else x for x in captures]
        self._name, self._output_count = (
            register_onednn_function(self.concrete),
            len(self.concrete.outputs),
        )

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        return context.context().call_function(
            self._name, [*tensors, *self.captured], self._output_count
        )

    def compute_first_output(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Runs a function whose output has a row for each row of the first array."""
        if len(arrays[0]) == 1 and not self.uses_xla:
            # For a single image, oneDNN's convolution takes a kernel that is 50 times as slow.
            doubled = [x.repeat(2, axis=0) if len(x) == 1 else x for x in arrays]
            return self.compute_first_output(doubled)[:1]
        return self(*map(tf.constant, arrays))[0].numpy()
