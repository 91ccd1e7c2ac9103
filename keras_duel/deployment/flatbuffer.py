"""Reads and edits the graph in a `.tflite` file."""

import copy
from typing import Any

import flatbuffers
import numpy as np

from keras_duel.utils.imports import import_optional

LINEAR_OPS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"


class FlatbufferModel:
    """A mutable model, with ops addressed by their builtin names.

    Attributes:
        schema: The module of LiteRT's generated classes.
        graph: The main subgraph.
        signature: Its inputs and outputs by name.
    """

    def __init__(self, content: bytes) -> None:
        self.schema = import_optional("ai_edge_litert.schema_py_generated", "litert")
        self._model = self.schema.ModelT.InitFromPackedBuf(content)
        self.graph, self.signature = self._model.subgraphs[0], self._model.signatureDefs[0]
        self._op_names = {code: name for name, code in vars(self.schema.BuiltinOperator).items()}

    def get_op_name(self, op: Any) -> str:
        return self._op_names[self._model.operatorCodes[op.opcodeIndex].builtinCode]

    def list_op_names(self) -> list[str]:
        graphs = self._model.subgraphs
        return sorted({self.get_op_name(op) for graph in graphs for op in graph.operators})

    def list_signature_names(self) -> tuple[list[str], list[str]]:
        """Returns the names of the inputs and of the outputs, in the order of the subgraph's."""
        inputs, outputs = (
            {entry.tensorIndex: entry.name.decode() for entry in entries}
            for entries in (self.signature.inputs, self.signature.outputs)
        )
        return [inputs[i] for i in self.graph.inputs], [outputs[i] for i in self.graph.outputs]

    def read_buffer(self, tensor_index: int) -> bytes:
        """Returns the data of a constant tensor; empty for any other."""
        data = self._model.buffers[self.graph.tensors[tensor_index].buffer].data
        return b"" if data is None else data.tobytes()

    def add_tensor(self, template_index: int, data: bytes | None = None, **fields: Any) -> int:
        """Appends a copy of a tensor, with other `fields` and its own buffer. Returns its index."""
        tensor = copy.copy(self.graph.tensors[template_index])
        tensor.name += f"_{len(self.graph.tensors)}".encode()
        vars(tensor).update(fields, buffer=len(self._model.buffers))
        array = None if data is None else np.frombuffer(data, np.uint8)
        self._model.buffers.append(self.schema.BufferT(array))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def create_op(self, name: str, version: int, inputs: list[int], outputs: list[int]) -> Any:
        """Returns an op without options, for the caller to insert into `graph.operators`."""
        code, entries = getattr(self.schema.BuiltinOperator, name), self._model.operatorCodes
        if code not in (codes := [entry.builtinCode for entry in entries]):
            entries.append(self.schema.OperatorCodeT(min(code, 127), builtinCode=code))
        index = [*codes, code].index(code)
        entries[index].version = max(entries[index].version, version)
        return self.schema.OperatorT(index, inputs, outputs)

    def to_bytes(self) -> bytes:
        """Serializes the model, without the buffers that no tensor refers to."""
        model = self._model
        owners = [x for graph in model.subgraphs for x in graph.tensors] + (model.metadata or [])
        used_buffers = {owner.buffer for owner in owners}
        builder = flatbuffers.Builder()
        model.buffers = [
            _AlignedBuffer(self.schema, buffer.data if index in used_buffers else None)
            for index, buffer in enumerate(model.buffers)
        ]
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class _AlignedBuffer:
    """The generated Python code ignores the schema's 16-byte alignment, which kernels assume."""

    def __init__(self, schema: Any, data: np.ndarray | None) -> None:
        self.data, self._buffer = data, schema.BufferT(data)

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return int(self._buffer.Pack(builder))
