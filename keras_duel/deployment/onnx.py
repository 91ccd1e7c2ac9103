"""ONNX exports, with standard ops only."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.deployment.exporter import Exporter, ExportOptions
from keras_duel.deployment.graph import OUTPUT_NAMES, trace_endpoint, unroll_recurrent_layers
from keras_duel.deployment.signature import create_signature
from keras_duel.inference.onnx import OnnxRunner
from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import NamedArrays, Signature
from keras_duel.networks.adapter import QNetwork
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.imports import import_optional

# Game engines and embedded runtimes lag behind the newest opset, and the graph needs none of it.
_OPSET = 15


class OnnxExporter(Exporter):
    runtime = "onnxruntime"
    packages = "tf2onnx", "onnx", "onnxruntime"
    extra = "onnx"

    def create_signature(self, env_spec: EnvironmentSpec) -> Signature:
        # Inputs and outputs share one namespace.
        return create_signature(env_spec, OUTPUT_NAMES)

    def write_model(
        self,
        q_network: QNetwork,
        signature: Signature,
        path: Path,
        options: ExportOptions,
        samples: NamedArrays,
    ) -> dict[str, Any]:
        onnx, converter = (import_optional(x, "onnx") for x in ("onnx", "tf2onnx.convert"))
        with (
            unroll_recurrent_layers(q_network.model),
            trace_endpoint(q_network, signature) as endpoint,
        ):
            model, _ = converter.from_function(
                endpoint,
                endpoint.input_signature,
                _OPSET,
                custom_op_handlers={"Erfc": (_convert_erfc, [])},
            )
        operators = sorted({node.op_type for node in model.graph.node})
        # The converter leaves an op that it does not know in the graph.
        if unsupported := [name for name in operators if not onnx.defs.has(name)]:
            raise ValueError(
                f"The model must consist of ops that ONNX has. Received: {', '.join(unsupported)}. "
                "Replace that layer, or export a SavedModel."
            )
        for tensor in *model.graph.input, *model.graph.output:
            tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
        path.write_bytes(model.SerializeToString())
        return {"opset": _OPSET, "operators": operators}

    def load_runner(self, path: Path) -> Runner:
        return OnnxRunner(path)


def _convert_erfc(graph: Any, node: Any, name: str, _: Any) -> Any:
    """Keras's GELU uses erfc, which ONNX lacks. It is 1 - erf."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
    return node
