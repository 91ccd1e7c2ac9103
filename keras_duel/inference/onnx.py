"""Runs an `.onnx` file in ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import NamedArrays
from keras_duel.utils.imports import import_optional


class OnnxRunner(Runner):
    def __init__(self, path: Path, num_threads: int = 1) -> None:
        onnxruntime = import_optional("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = num_threads
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        arrays = self._session.run(self._output_names, inputs)
        return dict(zip(self._output_names, arrays, strict=True))

    def create_action_fn(self, input_name: str) -> Callable[[np.ndarray], np.ndarray]:
        return lambda batch: self._session.run(["action"], {input_name: batch})[0]
