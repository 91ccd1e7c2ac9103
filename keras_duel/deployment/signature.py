"""Selects the names and the dtypes of an export's inputs."""

import dataclasses
import itertools
import keyword
import re
from collections.abc import Collection

import numpy as np

from keras_duel.inference.signature import Signature
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.specs.observations import MASK_KEY, LeafSpec

_INT32_LIMIT = 2**31 - 1
#: Float32 holds every integer up to this magnitude.
FLOAT32_INTEGER_LIMIT = 2**24


def create_signature(env_spec: EnvironmentSpec, reserved_names: Collection[str] = ()) -> Signature:
    """Each input has the dtype of its leaf, and none of the lower-case `reserved_names`."""
    leaves, mask_input = env_spec.observations.leaves, {MASK_KEY: np.dtype(bool)}
    mask_input = mask_input if env_spec.masked else {}
    names = _make_unique(list(map(_create_input_name, leaves)), {*reserved_names, *mask_input})
    dtypes = {name: leaf.dtype for name, leaf in zip(names, leaves, strict=True)}
    return Signature(env_spec, dtypes | mask_input)


def _create_input_name(leaf: LeafSpec) -> str:
    is_dict = leaf.path and isinstance(leaf.path[0], str)
    name = "_".join(map(str, leaf.path if is_dict else ("observation", *leaf.path)))
    name = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", name))
    # TensorFlow makes each name a Python parameter of a method.
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def _make_unique(names: list[str], reserved_names: set[str]) -> list[str]:
    """Numbers each repetition of a name. Case is ignored, as TensorFlow ignores it."""
    used, original_names, unique_names = set(reserved_names), set(map(str.lower, names)), []
    for name in names:
        if name.lower() in used:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            name = next(x for x in numbered if x.lower() not in used | original_names)
        used.add(name.lower())
        unique_names.append(name)
    return unique_names


def restrict_to_32_bits(
    signature: Signature, runtime: str, box_limit: int = _INT32_LIMIT
) -> Signature:
    """Returns a signature with a batch of one, and only float32, int32 and uint8 tensors.

    `box_limit` is the largest magnitude that the runtime can take from a `Box` of integers.
    """
    env_spec = signature.env_spec
    _check_magnitude(
        "the action", _compute_magnitude(env_spec.actions.table), _INT32_LIMIT, runtime
    )
    for leaf in env_spec.observations.leaves:
        if leaf.dtype.kind in "iu":
            limit = _INT32_LIMIT if leaf.categories else box_limit
            _check_magnitude(leaf.label, get_declared_magnitude(leaf), limit, runtime)
    dtypes = {
        name: np.dtype("f4" if dtype.kind == "f" else "u1" if dtype in ("?", "u1") else "i4")
        for name, dtype in signature.input_dtypes.items()
    }
    return dataclasses.replace(signature, input_dtypes=dtypes, is_32_bit=True)


def get_declared_magnitude(leaf: LeafSpec) -> int:
    """Returns the largest magnitude in the space of a leaf of integers or booleans."""
    if leaf.categories:
        lows, counts = leaf.categories
        return _compute_magnitude(np.stack([lows, lows + counts - 1]))
    return _compute_magnitude(np.stack([getattr(leaf.space, x, 1) for x in ("low", "high")]))


def _compute_magnitude(integers: np.ndarray) -> int:
    """The negative side is one longer, as in two's complement."""
    return max(int(integers.max()), -int(integers.min()) - 1)


def _check_magnitude(label: str, magnitude: int, limit: int, runtime: str) -> None:
    if magnitude > limit:
        raise ValueError(
            f"target_runtime={runtime!r} needs {label} to lie within ±{limit:,}. Received a space "
            f"that reaches {magnitude:,}. Declare tighter bounds, or use ONNX or a SavedModel."
        )
