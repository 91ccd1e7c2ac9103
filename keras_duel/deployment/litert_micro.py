"""LiteRT exports for microcontrollers, verified in LiteRT Micro's own interpreter."""

import copy
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.deployment.flatbuffer import FlatbufferModel
from keras_duel.deployment.litert import LiteRTExporter
from keras_duel.deployment.signature import FLOAT32_INTEGER_LIMIT, restrict_to_32_bits
from keras_duel.inference.runner import Runner, run_in_batches
from keras_duel.inference.signature import NamedArrays, Signature
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.imports import import_optional
from keras_duel.utils.native_logging import capture_native_stderr

_MAX_CONCATENATION_INPUTS = 10
# The memory planner works in the arena's head, before any activation is stored there.
_PLANNER_BYTES_PER_TENSOR = 96


class LiteRTMicroExporter(LiteRTExporter):
    runtime = "litert_micro"
    packages = "ai-edge-litert", "tflite-micro"
    extra = "micro"
    quantize_modes = None, "int8"

    def create_signature(self, env_spec: EnvironmentSpec) -> Signature:
        # Larger integers would need int64 arithmetic to subtract their origin.
        signature = super().create_signature(env_spec)
        return restrict_to_32_bits(signature, self.runtime, FLOAT32_INTEGER_LIMIT)

    def adapt_model(self, model: FlatbufferModel) -> dict[str, Any]:
        _replace_missing_kernels(model)
        _split_concatenations(model)
        arena_size, (inputs, outputs) = _measure_arena_size(model), model.list_signature_names()
        return {"arena_size": arena_size, "input_order": inputs, "output_order": outputs}

    def load_runner(self, path: Path) -> Runner:
        return LiteRTMicroRunner(path)


class LiteRTMicroRunner(Runner):
    """Runs one row at a time, in an arena of exactly the size that the manifest states."""

    def __init__(self, path: Path) -> None:
        model = FlatbufferModel(content := path.read_bytes())
        self._input_names, self._output_names = model.list_signature_names()
        self._interpreter = _create_interpreter(content, _measure_arena_size(model))

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        return run_in_batches(self._invoke, inputs, 1)

    def _invoke(self, inputs: NamedArrays) -> NamedArrays:
        for index, name in enumerate(self._input_names):
            self._interpreter.set_input(np.ascontiguousarray(inputs[name]), index)
        self._interpreter.invoke()
        return {name: self._interpreter.get_output(i) for i, name in enumerate(self._output_names)}


def _create_interpreter(content: bytes, arena_size: int) -> Any:
    runtime = import_optional("tflite_micro", "micro").runtime
    return runtime.Interpreter.from_bytes(content, arena_size=arena_size)


def _measure_arena_size(model: FlatbufferModel) -> int:
    """Runs the model once in an ample arena, and returns the bytes it needs, in whole KiB."""
    tensors = model.graph.tensors
    ample_size = 2**20 + sum(1_024 + 16 * math.prod(map(int, x.shape)) for x in tensors)
    try:
        # The interpreter reports its allocations, and the reason for a failure, only by printing.
        with capture_native_stderr() as captured:
            interpreter = _create_interpreter(model.to_bytes(), ample_size)
            interpreter.invoke()
            interpreter.print_allocations()
    except RuntimeError as error:
        raise ValueError(
            "The model must consist of ops and dtypes that LiteRT Micro has kernels for. It "
            f"reported: {' '.join(captured.getvalue().split()):.500}. Replace that layer, or "
            "select another target_runtime."
        ) from error
    sizes = dict(re.findall(r"Arena allocation (head|tail) (\d+)", captured.getvalue()))
    head_size = max(int(sizes["head"]), _PLANNER_BYTES_PER_TENSOR * len(tensors))
    return 1_024 * (math.ceil((head_size + int(sizes["tail"])) / 1_024) + 1)


def _replace_missing_kernels(model: FlatbufferModel) -> None:
    """Replaces the ops that Micro lacks, where it has an equivalent one."""
    graph, schema = model.graph, model.schema
    uint8_to_float = [schema.TensorType.UINT8, schema.TensorType.FLOAT32]
    for index, op in enumerate(graph.operators):
        name, tensors = model.get_op_name(op), [graph.tensors[i] for i in (*op.inputs, *op.outputs)]
        if name == "CAST" and [x.type for x in tensors] == uint8_to_float:
            tensors[0].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
            graph.operators[index] = model.create_op("DEQUANTIZE", 1, op.inputs, op.outputs)
        elif name == "SELECT" and len({tuple(x.shape) for x in tensors}) == 1:
            graph.operators[index] = model.create_op("SELECT_V2", 1, op.inputs, op.outputs)


def _split_concatenations(model: FlatbufferModel) -> None:
    """Joins the first inputs of a CONCATENATION separately, until Micro can take the rest."""
    graph, operators, limit = model.graph, [], _MAX_CONCATENATION_INPUTS
    for op in graph.operators:
        while model.get_op_name(op) == "CONCATENATION" and len(op.inputs) > limit:
            part, axis = copy.copy(op), op.builtinOptions.axis
            part.inputs, shape = list(op.inputs[:limit]), list(graph.tensors[op.outputs[0]].shape)
            shape[axis] = sum(graph.tensors[index].shape[axis] for index in part.inputs)
            part.outputs = [model.add_tensor(op.outputs[0], shape=shape)]
            op.inputs = [*part.outputs, *op.inputs[limit:]]
            operators.append(part)
        operators.append(op)
    graph.operators = operators
