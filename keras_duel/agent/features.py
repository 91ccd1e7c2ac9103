"""Selects the encoding of each array of an observation."""

import enum

import numpy as np

from keras_duel.networks.features import LARGE_IMAGE_SIDE, Feature, infer_image_layout
from keras_duel.specs.observations import LeafSpec, ObservationSpec


class Scaling(enum.Enum):
    """How numbers are scaled. Pixels are the values of an image that is bounded by 1 or 255."""

    #: Pixels are divided by their bound, and other numbers are left as they are.
    NONE = enum.auto()
    #: Every number is standardised, whatever its declared bounds.
    STANDARDIZE = enum.auto()
    #: The same, but the pixels of a large image go to [0, 1], as a user's torso may expect.
    KEEP_PIXELS = enum.auto()
    #: The same, but those pixels also have their mean frame subtracted, and a stack is encoded
    #: as the changes between its frames. This is for Atari.
    CENTER_PIXELS = enum.auto()


def create_features(spec: ObservationSpec, scaling: Scaling = Scaling.NONE) -> list[Feature]:
    pairs = zip(spec.leaves, spec.shapes, strict=True)
    return [_create_feature(leaf, shape, scaling) for leaf, shape in pairs]


def _create_feature(leaf: LeafSpec, shape: tuple[int, ...], scaling: Scaling) -> Feature:
    if leaf.categories:
        lows, counts = (np.broadcast_to(x, shape).ravel().tolist() for x in leaf.categories)
        return Feature(leaf.path, shape, categories=tuple(zip(lows, counts, strict=True)))
    if (layout := infer_image_layout(leaf.shape)) and shape != leaf.shape:
        layout = "k" + layout if "k" not in layout else None
    divisor = _find_pixel_bound(leaf) if infer_image_layout(leaf.shape) else None
    is_screen = divisor and min(Feature((), shape, layout).image_size) >= LARGE_IMAGE_SIDE
    if scaling is Scaling.NONE or (is_screen and scaling is Scaling.KEEP_PIXELS):
        return Feature(leaf.path, shape, layout, divisor or 1.0)
    if is_screen and scaling is Scaling.CENTER_PIXELS:
        is_stack = layout == "khw"
        return Feature(leaf.path, shape, layout, divisor, None, "center", has_differences=is_stack)
    origin_dtype = None
    if not np.can_cast(leaf.dtype, np.float32):
        origin_dtype = "float64" if leaf.dtype.kind == "f" else "int64"
    # The divisor matters only until the statistics are fitted.
    return Feature(leaf.path, shape, layout, divisor or 1.0, None, "standardize", origin_dtype)


def _find_pixel_bound(leaf: LeafSpec) -> float | None:
    bounds = [getattr(leaf.space, side, 1) for side in ("low", "high")]
    bound = float(np.abs(np.asarray(bounds, np.float64)).max())
    is_pixels = bound in (1, 255) if leaf.dtype.kind == "f" else 0 < bound <= 255
    return bound if is_pixels else None
