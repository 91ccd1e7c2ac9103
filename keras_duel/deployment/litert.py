"""LiteRT exports, with builtin ops only."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_duel.deployment.dynamic_quantization import dequantize_narrow_convolutions
from keras_duel.deployment.exporter import Exporter, ExportOptions
from keras_duel.deployment.flatbuffer import FlatbufferModel
from keras_duel.deployment.float16_quantization import quantize_to_float16
from keras_duel.deployment.graph import unroll_recurrent_layers, write_saved_model
from keras_duel.deployment.int8_quantization import quantize_to_int8
from keras_duel.inference.litert import LiteRTRunner
from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import NamedArrays, Signature
from keras_duel.networks.adapter import QNetwork
from keras_duel.specs.environment import EnvironmentSpec


class LiteRTExporter(Exporter):
    runtime = "litert"
    packages: tuple[str, ...] = ("ai-edge-litert",)
    extra = "litert"
    quantize_modes: tuple[str | None, ...] = None, "float16", "dynamic", "int8"

    def create_signature(self, env_spec: EnvironmentSpec) -> Signature:
        if labels := [x.label for x in env_spec.observations.leaves if x.dtype == "float64"]:
            raise ValueError(
                f"LiteRT has no float64 arithmetic, and rounding {', '.join(labels)} to float32 "
                "would change the policy's actions. Export to ONNX or a SavedModel, or subtract "
                "the offset in the environment."
            )
        signature = super().create_signature(env_spec)
        # LiteRT casts no uint64.
        dtypes = {k: np.dtype("i8") if x == "u8" else x for k, x in signature.input_dtypes.items()}
        return dataclasses.replace(signature, input_dtypes=dtypes)

    def write_model(
        self,
        q_network: QNetwork,
        signature: Signature,
        path: Path,
        options: ExportOptions,
        samples: NamedArrays,
    ) -> dict[str, Any]:
        with unroll_recurrent_layers(q_network.model):
            write_saved_model(q_network, signature, saved_model := path.with_name("saved_model"))
        content = _convert_saved_model(saved_model, options.quantize == "dynamic")
        if options.quantize == "int8":
            content = quantize_to_int8(saved_model, content, samples)
        model = FlatbufferModel(content)
        if options.quantize == "float16":
            quantize_to_float16(model)
        elif options.quantize == "dynamic":
            dequantize_narrow_convolutions(model)
        _separate_outputs(model)
        details = self.adapt_model(model)
        path.write_bytes(model.to_bytes())
        return {"operators": model.list_op_names()} | details

    def adapt_model(self, model: FlatbufferModel) -> dict[str, Any]:
        """Edits the model for the runtime, and returns further keys for the manifest."""
        return {}

    def load_runner(self, path: Path) -> Runner:
        return LiteRTRunner(path)


def _convert_saved_model(saved_model: Path, use_dynamic_range: bool) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * use_dynamic_range
    try:
        return bytes(converter.convert())
    except Exception as error:  # The converter's exception class is not public.
        unsupported = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))))
        raise ValueError(
            "The model must consist of ops that LiteRT has built in. Received: "
            f"{unsupported or str(error)[:500]}. Replace that layer, or export a SavedModel."
        ) from error


def _separate_outputs(model: FlatbufferModel) -> None:
    """The converter merges equal outputs, and LiteRT.js then returns only one of them."""
    graph, indices = model.graph, []
    for entry in model.signature.outputs:
        if (source := entry.tensorIndex) in indices:
            entry.tensorIndex = model.add_tensor(source)
            graph.operators.append(model.create_op("MAXIMUM", 1, [source] * 2, [entry.tensorIndex]))
        indices.append(entry.tensorIndex)
    graph.outputs = indices
