"""Calibrated int8 quantization of the convolutions and hidden dense layers of a LiteRT model."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_duel.deployment.flatbuffer import LINEAR_OPS, FlatbufferModel
from keras_duel.inference.litert import create_interpreter
from keras_duel.inference.signature import SIGNATURE, NamedArrays

# Raw inputs, normalisation and rewards may need more range than int8 has, so other ops stay float.
_QUANTIZED_OPS = {*LINEAR_OPS, "MAX_POOL_2D", "AVERAGE_POOL_2D", "PAD"}
# A range this many times wider than a state or a channel needs would cost it two of its eight bits.
_MAX_RANGE_RATIO = 4

#: By tensor index: the largest absolute values, of shape `(states, channels)`.
type Peaks = dict[int, np.ndarray]


def quantize_to_int8(saved_model: Path, float_model: bytes, calibration: NamedArrays) -> bytes:
    model = FlatbufferModel(float_model)
    output_names, quantized_indices = _partition_tensors(model)
    if not quantized_indices:
        raise ValueError(
            'quantize="int8" applies to convolutions and hidden dense layers, and the model has '
            'only its output layer, which stays float32. Remove quantize, or use "float16".'
        )
    states = [
        {name: array[row : row + 1] for name, array in calibration.items()}
        for row in range(len(next(iter(calibration.values()))))
    ]
    peaks = _measure_peaks(float_model, states, quantized_indices)
    is_typical = _find_typical_states(peaks)
    input_names = _list_float_input_tensors(model, {i: x[is_typical] for i, x in peaks.items()})
    options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_ops=sorted(set(model.list_op_names()) - _QUANTIZED_OPS),
        denylisted_nodes=input_names + output_names,
    )
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: itertools.compress(states, is_typical)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter is deprecated")
        # The only public way to quantize some ops and not others.
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_options=options
        )
    return bytes(debugger.get_nondebug_quantized_model())


def _partition_tensors(model: FlatbufferModel) -> tuple[list[str], set[int]]:
    """Returns the names of the tensors to keep in float, and the indices of those to quantize.

    The last linear layer of each stream, and all that follows it, stays float, so that the gaps
    between actions are not rounded.
    """
    graph = model.graph
    upstream_of_linear: set[int] = set()
    float_names, quantized_indices = [], set()
    for op in reversed(graph.operators):
        is_linear = model.get_op_name(op) in LINEAR_OPS
        is_hidden = not upstream_of_linear.isdisjoint(op.outputs.tolist())
        if is_linear or is_hidden:
            upstream_of_linear.update(op.inputs.tolist())
        if not is_hidden:
            float_names += [graph.tensors[index].name.decode() for index in op.outputs]
        elif is_linear:
            quantized_indices |= {int(op.inputs[0]), int(op.outputs[0])}
    return float_names, quantized_indices


def _list_float_input_tensors(model: FlatbufferModel, peaks: Peaks) -> list[str]:
    """Returns the names of the input encoding's tensors, which stay float.

    The channels of a tensor share one int8 scale, so a first convolution also stays float if their
    ranges are far apart, as those of frame differences and the last frame are.
    """
    graph = model.graph
    downstream_of_linear: set[int] = set()
    float_indices = []
    for op in graph.operators:
        name, is_first = model.get_op_name(op), downstream_of_linear.isdisjoint(op.inputs.tolist())
        if name in LINEAR_OPS or not is_first:
            downstream_of_linear.update(op.outputs.tolist())
        has_uneven_input = "CONV" in name and _has_uneven_channels(peaks.get(int(op.inputs[0])))
        if is_first and (name not in LINEAR_OPS or has_uneven_input):
            float_indices += op.outputs.tolist()
    return [graph.tensors[index].name.decode() for index in float_indices]


def _has_uneven_channels(peaks: np.ndarray | None) -> bool:
    if peaks is None:
        return False
    ranges = peaks.max(axis=0)
    return bool(((ranges > 0) & (ranges * _MAX_RANGE_RATIO < ranges.max())).any())


def _measure_peaks(
    float_model: bytes, states: list[NamedArrays], tensor_indices: set[int]
) -> Peaks:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*experimental_preserve_all_tensors")
        model = create_interpreter(float_model, experimental_preserve_all_tensors=True)
    inputs = model.get_signature_runner(SIGNATURE).get_input_details()
    peaks: dict[int, list[np.ndarray]] = {index: [] for index in tensor_indices}
    model.allocate_tensors()
    for state in states:
        for name, array in state.items():
            model.set_tensor(inputs[name]["index"], array)
        model.invoke()
        for index, rows in peaks.items():
            magnitudes = np.abs(model.get_tensor(index))
            rows.append(magnitudes.reshape(-1, magnitudes.shape[-1]).max(axis=0))
    return {index: np.stack(rows) for index, rows in peaks.items()}


def _find_typical_states(peaks: Peaks) -> np.ndarray:
    """Returns a mask without rare states that would widen a range, such as a blank first frame."""
    by_tensor = np.stack([x.max(axis=1) for x in peaks.values()], axis=1)
    is_outlier = by_tensor > _MAX_RANGE_RATIO * np.quantile(by_tensor, 0.99, axis=0)
    return np.asarray(~is_outlier.any(axis=1))
