"""Finds an export on disk, and the runtime that opens it."""

from collections.abc import Callable
from pathlib import Path

from keras_duel.inference.litert import LiteRTRunner
from keras_duel.inference.manifest import Manifest, read_manifest, verify_checksums
from keras_duel.inference.onnx import OnnxRunner
from keras_duel.inference.runner import Runner
from keras_duel.inference.saved_model import SavedModelRunner

_RUNNERS_BY_RUNTIME: dict[str, Callable[[Path, int], Runner]] = {
    # TensorFlow has one thread pool for the whole process.
    "tensorflow": lambda path, _: SavedModelRunner(path),
    "onnxruntime": OnnxRunner,
    # LiteRT runs the files for its smaller runtimes too, and is installable on more platforms.
    **dict.fromkeys(("litert", "litert_micro", "litert_js"), LiteRTRunner),
}


def find_export(path: Path) -> Path | None:
    """Returns the export at `path`, or the newest version under it, or None."""
    versions = [entry for entry in path.glob("*") if entry.name.isdecimal()]
    newest = max(versions, key=lambda entry: int(entry.name), default=path)
    return newest if newest.is_file() or (newest / "saved_model.pb").exists() else None


def open_export(path: Path) -> tuple[Path, Manifest]:
    """Returns the result of `find_export` and its manifest, after verifying the checksums."""
    if (export := find_export(path)) is None:
        raise FileNotFoundError(
            f"{path} is not an .onnx file, a .tflite file or a SavedModel directory. For a run "
            "directory, use Agent.load, or export it first."
        )
    manifest = read_manifest(export)
    verify_checksums(export, manifest)
    return export, manifest


def load_runner(export: Path, manifest: Manifest, num_threads: int) -> Runner:
    return _RUNNERS_BY_RUNTIME[manifest.runtime.name](export, num_threads)
