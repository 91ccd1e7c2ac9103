"""The interface of an export format."""

import abc
from pathlib import Path
from typing import Any, NamedTuple

from keras_duel.deployment.signature import create_signature
from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import NamedArrays, Signature
from keras_duel.networks.adapter import QNetwork
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.imports import import_optional


class ExportOptions(NamedTuple):
    """The keyword arguments of `Agent.export`."""

    versioned: bool = False
    quantize: str | None = None
    calibration: Any = None
    include_run_data: bool = False
    target_runtime: str | None = None


class Exporter(abc.ABC):
    """Writes and runs the format of one runtime. `formats.get_exporter` selects it.

    Attributes:
        runtime: The runtime's name in the manifest.
        packages: The distributions that it needs, whose versions the manifest records.
        extra: The extra of this package that installs them.
        quantize_modes: The values of `quantize` that it supports.
        writes_directory: Whether an export is a directory rather than a single file.
    """

    runtime: str
    packages: tuple[str, ...] = ()
    extra = ""
    quantize_modes: tuple[str | None, ...] = (None,)
    writes_directory = False

    def validate_options(self, path: Path, options: ExportOptions) -> None:
        """Raises for an unsupported option or a missing dependency, before any work is done."""
        if options.versioned and not self.writes_directory:
            raise ValueError(
                f"Only a SavedModel has versions, and {path} is a file. Remove versioned."
            )
        if options.quantize and self.quantize_modes == (None,):
            raise ValueError(
                f"quantize is for LiteRT, so path must end in .tflite. Received: {path}."
            )
        if options.quantize not in self.quantize_modes:
            raise ValueError(
                f"quantize must be one of {self.quantize_modes} for the runtime {self.runtime}. "
                f"Received: {options.quantize!r}."
            )
        for package in self.packages:
            import_optional(package.replace("-", "_"), self.extra)

    def create_signature(self, env_spec: EnvironmentSpec) -> Signature:
        """Names and types the inputs, or raises for a space that the runtime cannot hold."""
        return create_signature(env_spec)

    @abc.abstractmethod
    def write_model(
        self,
        q_network: QNetwork,
        signature: Signature,
        path: Path,
        options: ExportOptions,
        samples: NamedArrays,
    ) -> dict[str, Any]:
        """Writes to `path`, in a temporary directory. `samples` calibrate or warm up the model.

        Returns what the manifest should say about the runtime, besides its name.
        """

    @abc.abstractmethod
    def load_runner(self, path: Path) -> Runner:
        """Opens an export in the runtime that will serve it."""
