"""Reads the JSON file that describes an export. docs/deployment.md lists its keys."""

import hashlib
import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, JsonValue

from keras_duel.config.settings import Config
from keras_duel.inference.signature import Signature
from keras_duel.specs.environment import EnvironmentSpec

FORMAT, FORMAT_KEY = 2, "keras_duel_export"


class TensorDescription(BaseModel):
    """`path` leads to the input in a nested observation, and is None for the mask."""

    dtype: str
    path: tuple[str | int, ...] | None


class RuntimeDescription(BaseModel):
    name: Literal["tensorflow", "onnxruntime", "litert", "litert_micro", "litert_js"]


class Manifest(BaseModel):
    """The keys that the library reads back. `interface` is the serialized `EnvironmentSpec`."""

    runtime: RuntimeDescription
    env: str | None
    inputs: dict[str, TensorDescription]
    settings: Config
    interface: dict[str, JsonValue]
    sha256: dict[str, str]
    omitted_env_kwargs: list[str] = []

    def create_signature(self) -> Signature:
        env_spec = EnvironmentSpec.from_json(self.interface)
        # A tool that rewrites the JSON may reorder its keys, so inputs are found by path.
        name_by_path = {tensor.path: name for name, tensor in self.inputs.items()}
        paths = [leaf.path for leaf in env_spec.observations.leaves] + [None] * env_spec.masked
        names = [name_by_path[path] for path in paths]
        return Signature(env_spec, {name: np.dtype(self.inputs[name].dtype) for name in names})


def get_manifest_path(export: Path) -> Path:
    return export / "manifest.json" if export.is_dir() else export.with_name(f"{export.name}.json")


def read_manifest(export: Path) -> Manifest:
    path = get_manifest_path(export)
    try:
        content = json.loads(path.read_bytes())
        if content[FORMAT_KEY] <= FORMAT:
            # Format 1 has these two runtimes, and does not name them.
            runtime = {"name": "tensorflow" if export.is_dir() else "litert"}
            return Manifest(**{"runtime": runtime} | content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is missing, or is not an export manifest ({error}).") from None
    raise ValueError(f"{path} has a newer format than {FORMAT}. Upgrade keras_duel.")


def compute_checksums(export: Path) -> dict[str, str]:
    """Returns the SHA-256 of each file except the manifest."""
    files = sorted(export.rglob("*")) if export.is_dir() else [export]
    return {
        file.relative_to(export).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
        if file.is_file() and file != get_manifest_path(export)
    }


def verify_checksums(export: Path, manifest: Manifest) -> None:
    actual = compute_checksums(export)
    for name, expected in manifest.sha256.items():
        if actual.get(name) != expected:
            raise ValueError(
                f"{export / name} is missing or damaged: its SHA-256 checksum differs from the "
                "manifest's. Restore it, or export again."
            )
