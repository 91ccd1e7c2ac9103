"""Gives a traced function oneDNN's convolution kernels, without changing TensorFlow's settings.

TensorFlow contains them on every x86 CPU, but uses them only on recent Intel and AVX-512 ones.
Elsewhere its own filter gradients are up to three times as slow.
"""

import os
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry
from tensorflow.python.util import _pywrap_util_port

_ONEDNN_OPS = {
    name: f"_MklNative{name}"
    for name in ("Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "MaxPool", "MaxPoolGrad")
}


def is_onednn_default() -> bool:
    """Whether TensorFlow itself uses oneDNN in this process."""
    return bool(_pywrap_util_port.IsMklEnabled())


def register_onednn_function(concrete: Any) -> bytes:
    """Returns the name of a function that is equivalent to `concrete`, and lives as long."""
    name: bytes = concrete.inference_fn.name
    if (
        is_onednn_default()
        or "TF_ENABLE_ONEDNN_OPTS" in os.environ
        or op_def_registry.get(_ONEDNN_OPS["Conv2D"]) is None
        or tf.config.get_visible_devices("GPU")
    ):
        return name
    return _rewrite_function(name.decode(), concrete).encode()


def _rewrite_function(name: str, owner: Any) -> str:
    """Registers a rewritten copy, unless the function and those that it calls need no change."""
    runtime, new_name = context.context(), f"{name}_onednn"
    if runtime.has_function(new_name):
        return new_name
    original = runtime.get_function_def(name)
    if "_XlaMustCompile" in original.attr and original.attr["_XlaMustCompile"].b:
        return name
    definition = type(original)()
    definition.CopyFrom(original)
    nodes = {node.name: node for node in definition.node_def}
    for node in nodes.values():
        for attribute in node.attr.values():
            if attribute.HasField("func"):
                attribute.func.name = _rewrite_function(attribute.func.name, owner)
        if node.op == "MaxPoolGrad":
            _rewrite_pooling_gradient(node, nodes.get(node.input[1].partition(":")[0]))
        elif node.op in _ONEDNN_OPS:
            _rewrite_op(node)
    if definition == original:
        return name
    definition.signature.name = new_name
    runtime.add_function_def(definition)
    weakref.finalize(owner, runtime.remove_function, new_name).atexit = False
    return new_name


def _rewrite_op(node: Any) -> bool:
    """Returns whether oneDNN supports the op's attributes."""
    if is_supported := node.attr["T"].type == tf.float32 and node.attr["padding"].s != b"EXPLICIT":
        node.op, node.attr["_kernel"].s = _ONEDNN_OPS[node.op], b"MklNameChangeOp"
    return bool(is_supported)


def _rewrite_pooling_gradient(node: Any, forward: Any) -> None:
    """oneDNN's kernel reads the positions of the maxima from the forward op, which comes first."""
    if forward and forward.op == _ONEDNN_OPS["MaxPool"] and _rewrite_op(node):
        node.input.insert(3, f"{forward.name}:workspace:0")
        node.attr["workspace_enabled"].b = forward.attr["workspace_enabled"].b = True
