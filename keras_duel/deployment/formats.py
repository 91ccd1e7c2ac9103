"""The table of export formats."""

from pathlib import Path

from keras_duel.deployment.exporter import Exporter, ExportOptions
from keras_duel.deployment.litert import LiteRTExporter
from keras_duel.deployment.litert_js import LiteRTJsExporter
from keras_duel.deployment.litert_micro import LiteRTMicroExporter
from keras_duel.deployment.onnx import OnnxExporter
from keras_duel.deployment.saved_model import SavedModelExporter

#: The first exporter of a suffix is its default. The empty suffix stands for a directory.
_EXPORTERS_BY_SUFFIX: dict[str, tuple[Exporter, ...]] = {
    "": (SavedModelExporter(),),
    ".onnx": (OnnxExporter(),),
    ".tflite": (LiteRTExporter(), LiteRTMicroExporter(), LiteRTJsExporter()),
}
EXPORTERS_BY_RUNTIME = {x.runtime: x for group in _EXPORTERS_BY_SUFFIX.values() for x in group}
# These name a file format. Any other suffix, as in `serving/v1.2`, is part of a directory's name.
_UNSUPPORTED_SUFFIXES = {
    *(".keras", ".h5", ".hdf5", ".hdf", ".pb", ".pbtxt", ".ckpt", ".tfl", ".lite", ".litert"),
    *(".pt", ".pth", ".pt2", ".pte", ".ptl", ".jit", ".torchscript", ".safetensors", ".gguf"),
    *(".ort", ".onx", ".mlmodel", ".mlpackage", ".coreml", ".engine", ".trt", ".plan", ".xml"),
    *(".sentis", ".nn", ".tfjs", ".js", ".wasm", ".json", ".bin", ".c", ".cc", ".cpp", ".h"),
    *(".pkl", ".pickle", ".joblib", ".npy", ".npz", ".msgpack", ".zip", ".tar", ".gz", ".tgz"),
}


def get_exporter(path: Path, options: ExportOptions) -> Exporter:
    if (suffix := path.suffix.lower()) in _UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"path must end in {' or '.join(filter(None, _EXPORTERS_BY_SUFFIX))}, or be a "
            f"SavedModel's directory. Received: {path}, and there is no {suffix} export."
            + " agent.model.save(path) writes a .keras file."
            * (suffix in (".keras", ".h5"))
        )
    exporters = _EXPORTERS_BY_SUFFIX.get(suffix, _EXPORTERS_BY_SUFFIX[""])
    if options.target_runtime is None:
        return exporters[0]
    if len(exporters) == 1:
        raise ValueError(
            f"target_runtime is for LiteRT, so path must end in .tflite. Received: {path}."
        )
    if options.target_runtime not in (runtimes := [x.runtime for x in exporters]):
        raise ValueError(
            f"target_runtime must be one of {runtimes}. Received: {options.target_runtime!r}."
        )
    return EXPORTERS_BY_RUNTIME[options.target_runtime]
