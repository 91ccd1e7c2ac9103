"""Corrects the converter's dynamic-range quantization where int8 is slower than float32."""

import numpy as np

from keras_duel.deployment.flatbuffer import FlatbufferModel

# XNNPACK's int8 kernels pad the input channels to a multiple of this.
_CHANNEL_TILE = 8


def dequantize_narrow_convolutions(model: FlatbufferModel) -> None:
    """Runs a convolution of few input channels, such as an image's first, in float32."""
    graph, types = model.graph, model.schema.TensorType
    for op in graph.operators:
        if model.get_op_name(op) != "CONV_2D":
            continue
        kernel = graph.tensors[index := op.inputs[1]]
        if kernel.type == types.INT8 and kernel.shape[-1] < _CHANNEL_TILE:
            codes = np.frombuffer(model.read_buffer(index), np.int8).reshape(kernel.shape[0], -1)
            values = codes * np.asarray(kernel.quantization.scale, np.float32)[:, None]
            replacement = model.add_tensor(
                index, values.tobytes(), type=types.FLOAT32, quantization=None
            )
            op.inputs = [op.inputs[0], replacement, *op.inputs[2:]]
