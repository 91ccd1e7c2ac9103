"""Runs a SavedModel in a TensorFlow session, as TF Serving does."""

import importlib
import logging
import shutil
import tempfile
from pathlib import Path

from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import SIGNATURE, NamedArrays


class SavedModelRunner(Runner):
    """`tf.saved_model.load` is not used, because it accepts models that TF Serving would not."""

    def __init__(self, path: Path) -> None:
        tf = importlib.import_module("tensorflow")
        cpu_only = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=cpu_only)
        tf.get_logger().addFilter(_is_error)
        try:
            # TensorFlow reads a checkpoint's path as a glob pattern, so `lr[0.1]` matches nothing.
            with tempfile.TemporaryDirectory() as directory, self._session.graph.as_default():
                copy = shutil.copytree(path, Path(directory, "model"))
                meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(copy))
        finally:
            tf.get_logger().removeFilter(_is_error)
        signature = meta_graph.signature_def[SIGNATURE]
        self._input_tensors = {name: tensor.name for name, tensor in signature.inputs.items()}
        self._output_tensors = {name: tensor.name for name, tensor in signature.outputs.items()}

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        feeds = {tensor: inputs[name] for name, tensor in self._input_tensors.items()}
        return self._session.run(self._output_tensors, feeds)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno > logging.WARNING
