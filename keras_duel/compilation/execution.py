"""Selects how to run a model from its ops and the hardware, never from a timing."""

from pathlib import Path

import tensorflow as tf

from keras_duel.compilation.network import Execution, NetworkRunner
from keras_duel.compilation.onednn import is_onednn_default
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.features import LARGE_IMAGE_SIDE
from keras_duel.specs.observations import ObservationSpec

_CONVOLUTION_OPS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}


def select_execution(q_network: QNetwork, spec: ObservationSpec, precision: str) -> Execution:
    """Returns the `Execution` for training, given the `precision` setting."""
    probe = NetworkRunner(q_network, spec, Execution()).compile_q_function()
    has_convolution = any(x.type in _CONVOLUTION_OPS for x in probe.concrete.graph.get_operations())
    gpus = tf.config.get_visible_devices("GPU")
    compiler = "none" if not probe.uses_xla else "hybrid" if has_convolution and not gpus else "xla"
    if precision != "auto":
        return Execution(compiler, precision)
    sides = [min(part.feature.image_size) for part in q_network.encoder.parts]
    if has_convolution and min(sides, default=0) >= LARGE_IMAGE_SIDE and _supports_bfloat16(gpus):
        try:
            runner = NetworkRunner(q_network, spec, Execution(compiler, "mixed_bfloat16"))
            runner.compile_q_function()
            return runner.execution
        except TypeError, ValueError:  # A user's layer mixes in float32 tensors.
            pass
    return Execution(compiler, "float32")


def _supports_bfloat16(gpus: list[tf.config.PhysicalDevice]) -> bool:
    if gpus:
        details = tf.config.experimental.get_device_details(gpus[0])
        return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
    # Without both the instructions and oneDNN, bfloat16 is emulated and ten times slower.
    cpuinfo = Path("/proc/cpuinfo")

    return is_onednn_default() and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
