"""Writes an export to a temporary directory, verifies it, and only then commits it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_duel.deployment import destination, verification
from keras_duel.deployment.exporter import ExportOptions
from keras_duel.deployment.formats import get_exporter
from keras_duel.deployment.input_dtypes import narrow_inputs
from keras_duel.deployment.manifest import PolicyOrigin, write_manifest
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.divergence import check_finite_weights
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.files import wrap_write_errors
from keras_duel.utils.native_logging import filter_converter_logging
from keras_duel.utils.versions import get_versions

type States = tuple[list[np.ndarray], np.ndarray | None]

_VERIFICATION_STATE_COUNT = 500
_CALIBRATION_STATE_COUNT = 1_000
_MIN_INT8_STATE_COUNT = 8
_PUBLISHED_STATE_COUNT = 8
# TensorFlow's own file writers report a full disk, a size limit or a permission with these.
_TF_WRITE_ERRORS = (
    tf.errors.OutOfRangeError,
    tf.errors.ResourceExhaustedError,
    tf.errors.PermissionDeniedError,
    tf.errors.DataLossError,
)


@dataclass(frozen=True)
class ExportReport:
    """What was written, and how it compares with the float32 model.

    Attributes:
        path: The SavedModel directory, or the `.onnx` or `.tflite` file.
        size: Its size in bytes, without the manifest.
        max_q_error: The largest absolute difference in a Q-value.
        action_agreement: The fraction of states in which both select the same action.
        states: The number of states compared. None of them was used for calibration.
        states_from: `"replay"`, `"calibration"` or `"random"`.
        operators: The ops that a `.tflite` or `.onnx` file uses.
        arena_size: For LiteRT Micro, the bytes of the tensor arena in which it was verified.
    """

    path: Path
    size: int
    max_q_error: float
    action_agreement: float
    states: int
    states_from: str
    operators: tuple[str, ...] = ()
    arena_size: int | None = None

    def __str__(self) -> str:
        summary = (
            f"{self.path}: {self.size / 1000:,.0f} kB, largest Q error {self.max_q_error:.2g}, "
            f"same action on {self.action_agreement:.1%} of {self.states} {self.states_from} states"
        )
        if self.arena_size is None:
            return summary
        return f"{summary}\nArena: {self.arena_size:,} bytes. Ops: {', '.join(self.operators)}"


def validate_export(path: Path, options: ExportOptions) -> None:
    """Raises for the errors that can be detected before there is a model."""
    exporter = get_exporter(path, options)
    exporter.validate_options(path, options)
    destination.check_destination(path, options.versioned, exporter.writes_directory)


def write_export(
    q_network: QNetwork,
    env_spec: EnvironmentSpec,
    path: Path,
    options: ExportOptions,
    origin: PolicyOrigin,
    sample_replay: Callable[[int], States] | None = None,
) -> ExportReport:
    validate_export(path, options)
    check_finite_weights(q_network.model)
    exporter, is_int8 = get_exporter(path, options), options.quantize == "int8"
    arrays, masks, states_from = _sample_states(
        env_spec, sample_replay, options.calibration, is_int8
    )
    env_spec = narrow_inputs(
        q_network, env_spec, None if states_from == "random" else arrays, masks
    )
    signature = exporter.create_signature(env_spec)
    count = min(_VERIFICATION_STATE_COUNT, len(arrays[0]) // (4 if is_int8 else 1))
    # Calibration and verification use disjoint states.
    calibration = {name: x[count:] for name, x in signature.name_inputs(arrays, masks).items()}
    pairs = zip(env_spec.observations.leaves, arrays, strict=True)
    arrays = [x[:count].astype(leaf.dtype, copy=False) for leaf, x in pairs]
    masks = None if masks is None else masks[:count]
    inputs = signature.name_inputs(arrays, masks)
    # An export is made to be handed out, so by default no real observation is written to it.
    synthetic = env_spec.observations.generate_examples(_PUBLISHED_STATE_COUNT)
    published = signature.name_inputs(synthetic, _generate_masks(env_spec, _PUBLISHED_STATE_COUNT))
    if options.include_run_data:
        published = {name: x[:_PUBLISHED_STATE_COUNT] for name, x in inputs.items()}
    # This precedes tracing, because a model takes its image scale from the dtype of its first call.
    reference = verification.compute_reference(q_network, env_spec, arrays)

    with wrap_write_errors(path, _TF_WRITE_ERRORS), tempfile.TemporaryDirectory() as directory:
        export, samples = Path(directory, "export"), calibration if is_int8 else published
        with filter_converter_logging():
            details = exporter.write_model(q_network, signature, export, options, samples)
            runner = exporter.load_runner(export)
            outputs, published_outputs = verification.run_export(runner, inputs), runner(published)
        error, agreement = verification.compare_outputs(
            outputs["q_values"],
            signature.env_spec.actions.convert_to_indices(outputs["action"]),
            reference,
            masks,
            options.quantize,
        )
        check: dict[str, Any] = {
            "size": sum(x.stat().st_size for x in (export, *export.rglob("*")) if x.is_file()),
            "max_q_error": error,
            "action_agreement": agreement,
            "states": count,
            "states_from": states_from,
        }
        sections = {
            "runtime": {"name": exporter.runtime} | details,
            "check": check | {"quantize": options.quantize},
            "provenance": {"versions": get_versions(*exporter.packages)} | origin.provenance,
        }
        write_manifest(
            export,
            signature,
            origin,
            published,
            published_outputs,
            sections,
            options.include_run_data,
        )
        return ExportReport(
            destination.commit_export(export, path, options.versioned),
            **check,
            operators=tuple(details.get("operators", ())),
            arena_size=details.get("arena_size"),
        )


def _sample_states(
    env_spec: EnvironmentSpec,
    sample_replay: Callable[[int], States] | None,
    calibration: Any,
    is_int8: bool,
) -> tuple[list[np.ndarray], np.ndarray | None, str]:
    """Returns shuffled observations, their masks, and the name of their source."""
    arrays, masks, source = env_spec.observations.generate_examples(0), None, "replay"
    if calibration is not None:
        if not is_int8:
            raise ValueError('calibration has an effect only with quantize="int8". Remove it.')
        arrays, _ = env_spec.observations.parse_batch(calibration)
        order = np.random.default_rng(0).permutation(len(arrays[0]))
        arrays, source = [x[order] for x in arrays], "calibration"
    elif sample_replay:
        arrays, masks = sample_replay(
            _VERIFICATION_STATE_COUNT + _CALIBRATION_STATE_COUNT * is_int8
        )
    if is_int8 and len(arrays[0]) < _MIN_INT8_STATE_COUNT:
        raise ValueError(
            f"int8 needs at least {_MIN_INT8_STATE_COUNT} real observations, and works best with "
            f"1,000. Received: {len(arrays[0])}. Pass a batch of them as calibration."
        )
    if not len(arrays[0]):
        arrays, masks, source = env_spec.observations.generate_examples(100), None, "random"
    return arrays, _generate_masks(env_spec, len(arrays[0])) if masks is None else masks, source


def _generate_masks(env_spec: EnvironmentSpec, count: int) -> np.ndarray | None:
    if not env_spec.masked:
        return None
    rng, num_actions = np.random.default_rng(0), env_spec.actions.num_actions
    masks = rng.random((count, num_actions)) < 0.5
    masks[np.arange(count), rng.integers(num_actions, size=count)] = True
    return masks
