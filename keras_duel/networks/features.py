"""Descriptions of a model's inputs: the path of each array, and its encoding."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

type FeaturePath = tuple[str | int, ...]
LARGE_IMAGE_SIDE = 32


@dataclass(frozen=True)
class Feature:
    """One array of an observation.

    Attributes:
        path: Keys and indices that lead to it in a nested observation.
        shape: Its shape without the batch axis.
        layout: For an image, one letter an axis: height, width, channel, and k for stacked frames.
        divisor: The scale of an image's values; None until the first call sets 255 for uint8, else
            1.
        categories: For integers to be one-hot encoded, (lowest value, count) of each element.
        statistics: `"standardize"`, `"center"`, or None for no use of observed statistics.
        origin_dtype: For values that float32 would round, the dtype in which an origin is
            subtracted first.
        has_differences: A centred stack becomes the changes between its frames, and the last one.
    """

    path: FeaturePath
    shape: tuple[Any, ...]
    layout: str | None = None
    divisor: float | None = None
    categories: tuple[tuple[int, int], ...] | None = None
    statistics: str | None = None
    origin_dtype: str | None = None
    has_differences: bool = False

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Feature:
        return cls(**{name: _convert_to_tuples(value) for name, value in config.items()})

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width; zeros if the array is not an image."""
        if self.layout is None:
            return 0, 0
        return self.shape[self.layout.index("h")], self.shape[self.layout.index("w")]

    @property
    def input_dtype(self) -> str:
        """A dtype that holds the array's values without loss."""
        return "int64" if self.categories else self.origin_dtype or "float32"

    def matches(self, shape: tuple[Any, ...]) -> bool:
        """Whether an array's shape, without batch axes, is this feature's."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(x in (None, size) for x, size in pairs)

    def extract(self, observations: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, observations)


def infer_image_layout(shape: tuple[int, ...]) -> str | None:
    """Names the axes of an image, or returns None for a shape that does not look like one."""
    if len(shape) == 2:
        is_grid = shape[0] == shape[1] >= 8
        return "hw" if is_grid or min(shape) >= LARGE_IMAGE_SIDE else None
    if len(shape) == 3:
        first, middle, last = shape
        channels_first = first != middle and (middle == last or first < last)
        height, width = shape[1:] if channels_first else shape[:2]
        return None if min(height, width) < 2 else "chw" if channels_first else "hwc"
    frame = infer_image_layout(shape[1:]) if len(shape) == 4 else None
    return frame and "k" + frame


def infer_features(input_shape: Any, has_fixed_size: bool, path: FeaturePath = ()) -> list[Feature]:
    """Describes inputs that are known only by their, possibly nested, batch shapes.

    With `has_fixed_size`, leading axes of unknown size are further batch axes, as for `Dense`.
    """
    if isinstance(input_shape, dict):
        children = sorted(input_shape.items())
    elif all(size is None or isinstance(size, int) for size in input_shape):
        shape = tuple(input_shape[1:])
        while has_fixed_size and shape[:1] == (None,):
            shape = shape[1:]
        if has_fixed_size and None in shape:
            raise ValueError(
                f"Only leading axes may be None. Received shape: {input_shape}. Pass a torso that "
                "takes inputs of any size."
            )
        return [Feature(path, shape, None if None in shape else infer_image_layout(shape))]
    else:
        children = list(enumerate(input_shape))
    return [
        x for key, child in children for x in infer_features(child, has_fixed_size, (*path, key))
    ]


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list | tuple) else value
