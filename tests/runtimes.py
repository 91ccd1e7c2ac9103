"""Runs exports with no keras_duel and no TensorFlow in Python: `runtimes.py DIRECTORY...`.

Each directory has `inputs.npz`, a SavedModel `model` and `model.tflite`; the outputs are saved
beside them. The SavedModel goes through TensorFlow's C session loader, as in TF Serving.
"""

import ctypes as c
import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

DTYPES = {"float32": 1, "int32": 3, "uint8": 4, "int64": 9, "bool": 10}


class Output(c.Structure):
    _fields_ = (("operation", c.c_void_p), ("index", c.c_int))


def run_in_c_session(directory, inputs):
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    library = c.CDLL(str(package / "libtensorflow_cc.so.2"))

    def call(name, *arguments, returns=c.c_void_p):
        function = getattr(library, f"TF_{name}")
        function.restype = returns
        result = function(*arguments)
        return c.c_void_p(result) if returns is c.c_void_p else result

    def check():
        assert call("GetCode", status, returns=c.c_int) == 0, call(
            "Message", status, returns=c.c_char_p
        )

    def endpoints(names):
        pairs = [name.encode().split(b":") for name in names]
        actual = [Output(call("GraphOperationByName", graph, op), int(i)) for op, i in pairs]
        return (Output * len(actual))(*actual)

    def tensor(array):
        shape = (c.c_int64 * array.ndim)(*array.shape)
        created = call(
            "AllocateTensor", DTYPES[array.dtype.name], shape, array.ndim, c.c_size_t(array.nbytes)
        )
        c.memmove(call("TensorData", created), array.tobytes(), array.nbytes)
        return created

    def array(created):
        dtype = {code: name for name, code in DTYPES.items()}[
            call("TensorType", created, returns=c.c_int)
        ]
        shape = [
            call("Dim", created, i, returns=c.c_int64)
            for i in range(call("NumDims", created, returns=c.c_int))
        ]
        data = c.string_at(
            call("TensorData", created), call("TensorByteSize", created, returns=c.c_size_t)
        )
        return np.frombuffer(data, dtype).reshape(shape)

    status, graph, tags = call("NewStatus"), call("NewGraph"), (c.c_char_p * 1)(b"serve")
    path, options = bytes(directory / "model"), call("NewSessionOptions")
    session = call("LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None, status)
    check()
    names = json.loads((directory / "tensor_names.json").read_text())
    fed = (c.c_void_p * len(inputs))(*(tensor(inputs[name]) for name in names["inputs"]))
    results = (c.c_void_p * len(names["outputs"]))()
    feeds, fetches = endpoints(names["inputs"].values()), endpoints(names["outputs"].values())
    call(
        "SessionRun",
        session,
        None,
        feeds,
        fed,
        len(fed),
        fetches,
        results,
        len(results),
        None,
        0,
        None,
        status,
    )
    check()
    return {name: array(c.c_void_p(x)) for name, x in zip(names["outputs"], results, strict=True)}


def run_in_litert(directory, inputs):
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(directory / "model.tflite")).get_signature_runner("serving_default")(
        **inputs
    )


if __name__ == "__main__":
    for directory in map(Path, sys.argv[1:]):
        inputs = dict(np.load(directory / "inputs.npz"))
        np.savez(directory / "c_session.npz", **run_in_c_session(directory, inputs))
        np.savez(directory / "litert.npz", **run_in_litert(directory, inputs))
    assert not {"keras_duel", "keras", "tensorflow"} & sys.modules.keys()
