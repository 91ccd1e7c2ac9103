"""Runs a `.tflite` file in the LiteRT interpreter."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.inference.runner import Runner, run_in_batches
from keras_duel.inference.signature import SIGNATURE, NamedArrays
from keras_duel.utils.imports import import_optional


def create_interpreter(content: bytes, **options: Any) -> Any:
    module = import_optional("ai_edge_litert.interpreter", "litert")
    return module.Interpreter(model_content=content, **options)


class LiteRTRunner(Runner):
    """Addresses tensors by index, which costs less than a call of the signature runner."""

    def __init__(self, path: Path, num_threads: int = 1) -> None:
        self._create_interpreter = functools.partial(
            create_interpreter, path.read_bytes(), num_threads=num_threads
        )
        self._row_interpreter = self._create_interpreter()
        signature = self._row_interpreter.get_signature_runner(SIGNATURE)
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        del signature  # The interpreter refuses direct calls while a signature runner exists.
        self._row_interpreter.allocate_tensors()
        self._input_indices = {name: tensor["index"] for name, tensor in inputs.items()}
        self._output_indices = {name: tensor["index"] for name, tensor in outputs.items()}
        self._has_dynamic_batch = all(x["shape_signature"][0] == -1 for x in inputs.values())
        self._allocated_row_count = 0
        # An interpreter is not thread-safe, and releases the GIL while it runs.
        self._lock = threading.Lock()

    @functools.cached_property
    def _batch_interpreter(self) -> Any:
        """A second interpreter, so that calls for one observation never reallocate tensors."""
        return self._create_interpreter()

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        row_count = len(next(iter(inputs.values())))
        with self._lock:
            if row_count == 1 or not self._has_dynamic_batch:
                return run_in_batches(lambda x: self._invoke(self._row_interpreter, x), inputs, 1)
            interpreter = self._batch_interpreter
            if row_count != self._allocated_row_count:
                self._allocated_row_count = 0
                for name, index in self._input_indices.items():
                    interpreter.resize_tensor_input(index, inputs[name].shape)
                interpreter.allocate_tensors()
                self._allocated_row_count = row_count
            return self._invoke(interpreter, inputs)

    def _invoke(self, interpreter: Any, inputs: NamedArrays) -> NamedArrays:
        for name, index in self._input_indices.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(i) for name, i in self._output_indices.items()}

    def create_action_fn(self, input_name: str) -> Callable[[np.ndarray], np.ndarray]:
        interpreter, lock = self._row_interpreter, self._lock
        input_index, output_index = self._input_indices[input_name], self._output_indices["action"]

        def compute_action(batch: np.ndarray) -> np.ndarray:
            with lock:
                interpreter.set_tensor(input_index, batch)
                interpreter.invoke()
                return interpreter.get_tensor(output_index)

        return compute_action
