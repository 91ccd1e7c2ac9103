"""Stores the kernels of a LiteRT model's convolutions and dense layers in float16.

The converter's own mode rounds every constant, and input statistics or a reward scale may need
more range or more digits than float16 has.
"""

import numpy as np

from keras_duel.deployment.flatbuffer import LINEAR_OPS, FlatbufferModel


def quantize_to_float16(model: FlatbufferModel) -> None:
    graph, dequantize_ops, replacements = model.graph, [], {}
    for op in graph.operators:
        if model.get_op_name(op) not in LINEAR_OPS:
            continue
        index = int(op.inputs[1])
        if index in replacements or graph.tensors[index].type != model.schema.TensorType.FLOAT32:
            continue
        if _fits_float16(kernel := np.frombuffer(model.read_buffer(index), np.float32)):
            data = kernel.astype(np.float16).tobytes()
            stored = model.add_tensor(index, data, type=model.schema.TensorType.FLOAT16)
            replacements[index] = model.add_tensor(index)
            dequantize_ops.append(model.create_op("DEQUANTIZE", 3, [stored], [replacements[index]]))
    for op in graph.operators:
        op.inputs = [replacements.get(index, index) for index in op.inputs]
    for index in replacements:
        graph.tensors[index].buffer = 0
    graph.operators[:0] = dequantize_ops


def _fits_float16(kernel: np.ndarray) -> bool:
    """Whether a kernel neither overflows nor is all subnormal. A computed one has no values."""
    limits = np.finfo(np.float16)
    return float(limits.tiny) <= np.abs(kernel).max(initial=0) <= float(limits.max)
