"""Writes the JSON file that tells a caller how to use an export."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.config.settings import Config
from keras_duel.inference.manifest import FORMAT, FORMAT_KEY, compute_checksums, get_manifest_path
from keras_duel.inference.signature import SIGNATURE, NamedArrays, Signature
from keras_duel.specs.environment import EnvDescription

_TEST_VECTOR_COUNT = 3
_EVALUATION_SETTINGS = {
    *("env_kwargs", "frame_stack", "sticky_actions", "noop_max"),
    *("eval_epsilon", "eval_max_steps", "seed"),
    *("gamma", "clip_rewards", "terminal_on_life_loss"),
}


@dataclass(frozen=True)
class PolicyOrigin:
    """Where a policy came from. A bare model has only the defaults."""

    env: EnvDescription = field(default_factory=EnvDescription)
    config: Config | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


def write_manifest(
    export: Path,
    signature: Signature,
    origin: PolicyOrigin,
    inputs: NamedArrays,
    outputs: NamedArrays,
    sections: dict[str, Any],
    include_env_kwargs: bool,
) -> None:
    """`inputs` and `outputs` give the test vectors, and `sections` are written as they are."""
    env_spec, env, config = signature.env_spec, origin.env, origin.config
    # An Atari id takes only rules of the game, which its protocol states anyway.
    omitted = set() if include_env_kwargs or env.atari else {"env_kwargs"}
    labels = env_spec.actions.labels
    meanings = labels.labels if labels else env.action_meanings or []
    paths = dict(zip(inputs, (x.path for x in env_spec.observations.leaves), strict=False))
    manifest = {
        FORMAT_KEY: FORMAT,
        "signature": SIGNATURE,
        "inputs": {
            name: _describe_tensor(signature, x) | {"path": paths.get(name)}
            for name, x in inputs.items()
        },
        "outputs": {name: _describe_tensor(signature, x) for name, x in sorted(outputs.items())},
        "actions": [
            {"action": action, "meaning": meanings[i] if i < len(meanings) else None}
            for i, action in enumerate(env_spec.actions.table.tolist())
        ],
        "preprocessing": _describe_preprocessing(signature, env),
        **sections,
        "env": env.id,
        "protocol": {name: x for name, x in env.protocol.items() if name not in omitted},
        "settings": config.model_dump(include=_EVALUATION_SETTINGS - omitted) if config else {},
        "omitted_env_kwargs": list(config.env_kwargs) if config and omitted else [],
        "interface": env_spec.to_json(),
        "sha256": compute_checksums(export),
        "test_vectors": [
            {
                "inputs": {name: array[row].tolist() for name, array in inputs.items()},
                "outputs": {name: array[row].tolist() for name, array in outputs.items()},
            }
            for row in range(min(_TEST_VECTOR_COUNT, len(outputs["action"])))
        ],
    }
    # One line for each key: indenting the pixels of a test vector would take megabytes.
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.items()]
    get_manifest_path(export).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _describe_tensor(signature: Signature, array: np.ndarray) -> dict[str, Any]:
    return {"shape": [signature.batch_size, *array.shape[1:]], "dtype": str(array.dtype)}


def _describe_preprocessing(signature: Signature, env: EnvDescription) -> dict[str, Any]:
    """Describes what the caller has to do. Scaling and layout are inside the graph."""
    env_spec = signature.env_spec
    steps: dict[str, Any] = {}
    if env.atari:
        steps["atari"] = {
            "frame_skip": env.protocol["frame_skip"],
            "max_over_last_frames": 2,
            "grayscale": True,
            "resize": [84, 84],
            "interpolation": "area",
        }
    if (frame_count := env_spec.observations.frame_stack) > 1:
        steps["frame_stack"] = {
            "frames": frame_count,
            "axis": 1,
            "order": "oldest first",
            "padding": "zeros" if env_spec.zero_padding else "first observation",
        }
        if env_spec.zero_padding and any(frame.any() for frame in env_spec.padding_frames):
            pairs = zip(signature.input_dtypes, env_spec.padding_frames, strict=False)
            values = {name: frame.tolist() for name, frame in pairs}
            steps["frame_stack"] |= {"padding": "constant", "padding_values": values}
    return steps
