"""Flattens an observation space to a list of arrays, and validates observations."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from keras_duel.specs.table import TableSchema

MASK_KEY = "action_mask"
MAX_CATEGORIES = 100_000
MAX_DEPTH = 16
MAX_PARTS = 1_024
_MAX_FLOAT32 = np.finfo(np.float32).max


@dataclass(frozen=True)
class LeafSpec:
    """One array of an observation, before frame stacking."""

    path: tuple[str | int, ...]
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    #: For categorical values, the lowest value and the value count of each element.
    categories: tuple[np.ndarray, np.ndarray] | None

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def extract(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except KeyError, IndexError, TypeError:
            raise ValueError(
                f"The observation space has {self.label}. Received: {observation!r:.200}."
            ) from None
        return observation

    def convert(self, value: Any) -> np.ndarray:
        """Casts to the stored dtype, and rejects values that the cast would change."""
        try:
            array = np.asarray(value)
        except ValueError:  # Ragged, such as the (observation, info) that reset() returns.
            array = np.asarray(None)
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.label} must be numbers. Received: {value!r:.200}.")
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(self.dtype)
        if self.dtype.kind == "f":
            return cast
        if (self.dtype == np.uint8 and array.dtype.kind == "f") or (cast != array).any():
            raise ValueError(
                f"{self.label} must be {self.dtype}, as its space declares. Received {array.dtype} "
                f"from {array.min()} to {array.max()}. Pass it unscaled; the model scales it."
            )
        return cast

    def parse_frame(self, observation: Any) -> np.ndarray:
        """Returns this leaf of one unstacked observation. Axes of length 1 may differ."""
        array = self.extract(observation) if self.path else observation
        # This runs for every step of every environment, so the usual case makes no further call.
        if type(array) is not np.ndarray or array.dtype is not self.dtype:
            array = self.convert(array)
        if array.shape == self.shape:
            return array
        if array.squeeze().shape != tuple(size for size in self.shape if size != 1):
            raise ValueError(
                f"{self.label} must have shape {self.shape}, as its space declares. Received shape "
                f"{array.shape}. Pad it, also at the end of an episode, or correct the space."
            )
        return array.reshape(self.shape)

    def find_invalid_row(self, batch: np.ndarray) -> tuple[int, str] | None:
        """Returns the first row with an invalid value, and an error message."""
        if self.dtype.kind == "f":
            is_valid, rule = np.abs(batch) <= _MAX_FLOAT32, "be finite, also as a float32"
        elif self.categories:
            low, count = self.categories
            is_valid, rule = (batch >= low) & (batch < low + count), "lie in its space"
        else:
            return None
        if np.count_nonzero(is_valid) == is_valid.size:
            return None
        row = int(np.argwhere(~is_valid)[0, 0])
        return row, f"{self.label} must {rule}. Received: {batch[row]!s:.200}."


class ObservationSpec:
    """The arrays that a model takes. A top-level `"action_mask"` key is not one of them."""

    def __init__(
        self, space: spaces.Space, frame_stack: int = 1, table: TableSchema | None = None
    ) -> None:
        self.space, self.table = space, table
        self.frame_stack = frame_stack
        self.has_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self._input_space = space
        if isinstance(space, spaces.Dict):
            self._input_space = spaces.Dict({k: v for k, v in space.items() if k != MASK_KEY})
        self.leaves = list(_iterate_leaves(self._input_space, ()))
        if not 1 <= len(self.leaves) <= MAX_PARTS:
            raise ValueError(
                f"An observation must contain 1 to {MAX_PARTS} arrays besides a mask. Received "
                f"{len(self.leaves)}. Concatenate small ones with "
                "gymnasium.wrappers.FlattenObservation."
            )
        stack = (frame_stack,) if frame_stack > 1 else ()
        #: The model's input shapes, with the stack axis.
        self.shapes = [stack + leaf.shape for leaf in self.leaves]
        #: The number of values after one-hot encoding.
        self.encoded_size = frame_stack * sum(
            int(x.categories[1].sum()) if x.categories else math.prod(x.shape) for x in self.leaves
        )
        #: The size of one stacked observation.
        self.nbytes = frame_stack * sum(math.prod(x.shape) * x.dtype.itemsize for x in self.leaves)

    def pack_arrays(self, arrays: Sequence[Any]) -> Any:
        """Puts one array for each leaf back into the nesting of the space."""
        return _pack_arrays(self._input_space, iter(arrays))

    def parse_batch(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        """Validates one observation or a batch. Returns batched arrays and `is_single`."""
        if self.table:
            observation = self.table.encode(observation)
        if self._is_list_of_observations(observation):
            parts = zip(*(self.parse_batch(item)[0] for item in observation), strict=True)
            return [np.concatenate(part) for part in parts], False
        arrays = [leaf.convert(leaf.extract(observation)) for leaf in self.leaves]
        is_single = arrays[0].ndim == len(self.shapes[0])
        batch = () if is_single else arrays[0].shape[:1]
        for i, (leaf, shape) in enumerate(zip(self.leaves, self.shapes, strict=True)):
            if arrays[i].shape != batch + shape:
                raise ValueError(
                    f"{leaf.label} must have shape {shape}, or a batch of them. Received shape "
                    f"{arrays[i].shape}. agent.make_env() returns observations of that shape."
                )
            if is_single:
                arrays[i] = arrays[i][None]
            if invalid_row := leaf.find_invalid_row(arrays[i]):
                raise ValueError(invalid_row[1])
        return arrays, is_single

    def extract_mask(self, observation: Any) -> Any:
        """Returns the mask inside an input of `parse_batch`, or None."""
        if not self.has_mask:
            return None
        if isinstance(observation, list):
            masks = [self.extract_mask(item) for item in observation]
            return None if any(mask is None for mask in masks) else masks
        mask = observation.get(MASK_KEY)
        if mask is None or self.frame_stack == 1:
            return mask
        return np.take(mask, -1, axis=-1 - len(self.space[MASK_KEY].shape))  # type: ignore[index]

    def _is_list_of_observations(self, observation: Any) -> bool:
        if not self.leaves[0].path:
            return False
        if isinstance(observation, np.ndarray) and observation.ndim > 1:
            raise ValueError(
                "A batch of nested observations is a list of them, or one of them with a batch "
                f"axis on each array. Received one array of shape {observation.shape}."
            )
        if not isinstance(observation, list) or not observation:
            return False
        return isinstance(observation[0], Mapping | tuple)

    def generate_examples(self, count: int) -> list[np.ndarray]:
        """Returns random arrays from the space, with a fixed seed."""
        rng = np.random.default_rng(0)
        arrays = []
        for leaf, shape in zip(self.leaves, self.shapes, strict=True):
            size = (count, *shape)
            low, high = getattr(leaf.space, "low", 0), getattr(leaf.space, "high", 1)
            if leaf.categories:
                values = leaf.categories[0] + rng.integers(leaf.categories[1], size=size)
            elif leaf.dtype.kind == "f":
                values = np.clip(rng.standard_normal(size, np.float32), low, high)
            else:
                values = np.clip(rng.integers(256, size=size, dtype=np.int16), low, high)
            arrays.append(values.astype(leaf.dtype))
        return arrays


def _list_children(space: spaces.Space) -> list[tuple[Any, spaces.Space]] | None:
    if isinstance(space, spaces.Dict):
        return sorted(space.items(), key=lambda item: item[0])
    return list(enumerate(space)) if isinstance(space, spaces.Tuple) else None


def _iterate_leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[LeafSpec]:
    if len(path) > MAX_DEPTH:
        raise ValueError(
            f"The nesting limit of observations is {MAX_DEPTH}. It is exceeded at {path}."
        )
    if (children := _list_children(space)) is not None:
        for key, child in children:
            yield from _iterate_leaves(child, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)
        if counts.sum() > MAX_CATEGORIES:
            raise ValueError(
                f"A discrete observation is one-hot encoded, so it may have {MAX_CATEGORIES:,} "
                f"values. Received {counts.sum():,}. Split it into a MultiDiscrete, or use a Box."
            )
        categories = np.asarray(space.start, np.int64), counts
        yield LeafSpec(path, space, counts.shape, np.dtype(np.int64), categories)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        dtype = np.dtype(space.dtype)
        if dtype.kind == "f":
            dtype = np.dtype("f8" if dtype.itemsize > 4 else "f4")
        yield LeafSpec(path, space, space.shape, dtype, None)
    else:
        raise ValueError(
            "Observations must be made of Box, Discrete, MultiBinary, MultiDiscrete, Tuple and "
            f"Dict spaces. Received: {space}. Encode it at a fixed size with "
            "gymnasium.wrappers.TransformObservation."
        )


def _pack_arrays(space: spaces.Space, arrays: Iterator[Any]) -> Any:
    children = _list_children(space)
    if children is None:
        return next(arrays)
    packed = {key: _pack_arrays(child, arrays) for key, child in children}
    return packed if isinstance(space, spaces.Dict) else tuple(packed.values())
