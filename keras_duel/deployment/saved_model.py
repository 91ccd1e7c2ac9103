"""SavedModel exports, for TF Serving."""

import importlib.util
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_duel.deployment.exporter import Exporter, ExportOptions
from keras_duel.deployment.graph import write_saved_model
from keras_duel.inference.runner import Runner
from keras_duel.inference.saved_model import SavedModelRunner
from keras_duel.inference.signature import SIGNATURE, NamedArrays, Signature
from keras_duel.networks.adapter import QNetwork


class SavedModelExporter(Exporter):
    runtime = "tensorflow"
    writes_directory = True

    def write_model(
        self,
        q_network: QNetwork,
        signature: Signature,
        path: Path,
        options: ExportOptions,
        samples: NamedArrays,
    ) -> dict[str, Any]:
        write_saved_model(q_network, signature, path)
        if importlib.util.find_spec("tensorflow_serving"):
            _write_warmup_requests(path / "assets.extra", samples)
        return {}

    def load_runner(self, path: Path) -> Runner:
        return SavedModelRunner(path)


def _write_warmup_requests(directory: Path, samples: NamedArrays) -> None:
    """TF Serving replays these as it loads a version, so that the first real request is fast."""
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    directory.mkdir()
    with tf.io.TFRecordWriter(str(directory / "tf_serving_warmup_requests")) as file:
        for batch_size in 1, 8:
            log = PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = SIGNATURE
            for name, array in samples.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(array[:batch_size]))
            file.write(log.SerializeToString())
