"""Converts raw observations to float, channels-last input, inside the model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_duel.networks.features import Feature, FeaturePath

_LINEAR_RANGE = 3.0
# Gain that compensates for the low variance after mean-frame subtraction.
_CENTERED_GAIN = 4.0
# A sprite is a few pixels, and one mean frame cannot remove the backgrounds of several levels.
_DIFFERENCE_GAIN, _LAST_FRAME_GAIN = 4.0, 0.25


class FeatureEncoder(keras.layers.Layer):
    """Encodes one array. It computes in float32 and casts to its compute dtype last."""

    def __init__(self, feature: Feature, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.feature = feature
        if feature.categories:
            self.encoded_shape: tuple[int, ...] = (sum(n for _, n in feature.categories),)
        elif feature.layout:
            channels = math.prod(feature.shape) // math.prod(feature.image_size)
            self.encoded_shape = (*feature.image_size, channels)
        else:
            self.encoded_shape = feature.shape or (1,)
        if feature.statistics:
            # One mean frame serves all channels, and keeps quantised exports small.
            is_centered = feature.statistics == "center"
            mean_shape = (*feature.image_size, 1) if is_centered else self.encoded_shape
            self.mean = self._add_statistic("mean", mean_shape, "zeros")
            self.count = self._add_statistic("count", (), "zeros")
        if feature.statistics == "standardize":
            self.deviation = self._add_statistic("deviation", self.encoded_shape, "ones")
        if feature.origin_dtype:
            self.origin = self._add_statistic(
                "origin", feature.shape, "zeros", feature.origin_dtype
            )
        self.built = True

    def _add_statistic(
        self, name: str, shape: tuple[int, ...], initializer: str, dtype: str | None = None
    ) -> keras.Variable:
        return self.add_weight(
            shape, initializer, dtype, trainable=False, autocast=False, name=name
        )

    def call(self, raw: Any) -> Any:
        x = self.convert_to_float(raw)
        if self.feature.statistics == "center":
            x = (x - self.mean) * _CENTERED_GAIN
            if self.feature.has_differences:
                x = _encode_differences(x)
        elif self.feature.statistics == "standardize":
            # An element that has never varied has a deviation of 0, and is ignored.
            x = (x - self.mean) * ops.where(self.deviation > 0, 1 / self.deviation, 0.0)
            # Outliers are compressed, and keep their order.
            clipped = ops.clip(x, -_LINEAR_RANGE, _LINEAR_RANGE)
            x = clipped + clipped * (1 / _LINEAR_RANGE) * ops.log1p(ops.abs(x - clipped))
        return ops.cast(x, self.compute_dtype)

    def _subtract_origin(self, raw: Any) -> Any:
        origin, dtype = self.origin, keras.backend.standardize_dtype(raw.dtype)
        if dtype == "float32":
            # This has no float64 op left after constant folding, so LiteRT can run it.
            rounded = ops.cast(origin, "float32")
            remainder = ops.cast(origin, "float64") - ops.cast(rounded, "float64")
            return raw - rounded - ops.cast(remainder, "float32")
        dtype = dtype if dtype == "float64" else origin.dtype
        return ops.cast(raw, dtype) - ops.cast(origin, dtype)

    @staticmethod
    def _encode_one_hot(raw: Any, lows: np.ndarray, counts: np.ndarray) -> Any:
        """Compares each element's column index as a float, since LiteRT Micro gathers no int32."""
        flat = ops.reshape(ops.cast(raw, "int32"), (-1, len(counts)))
        columns = ops.cast(flat - lows.astype("int32"), "float32")
        if len(counts) > 1:
            first_columns = (counts.cumsum() - counts).astype("float32")
            element_indices = np.repeat(np.arange(len(counts), dtype="int32"), counts)
            columns = ops.take(columns + first_columns, element_indices, axis=1)
        return ops.cast(ops.equal(columns, np.arange(counts.sum(), dtype="float32")), "float32")

    def convert_to_float(self, raw: Any) -> Any:
        """Returns the float32, channels-last values that the statistics describe."""
        feature, raw = self.feature, ops.convert_to_tensor(raw)
        if not feature.matches(tuple(raw.shape[1:])):
            raise ValueError(
                f"Expected a batch of observations, each of shape {feature.shape}. Received shape "
                f"{tuple(raw.shape)}. A single observation needs a batch axis: obs[None]."
            )
        if feature.categories:
            return self._encode_one_hot(raw, *np.transpose(feature.categories))
        if feature.origin_dtype:
            raw = self._subtract_origin(raw)
        if not feature.layout:
            values = ops.cast(raw if feature.shape else ops.expand_dims(raw, 1), "float32")
            return values if feature.divisor in (None, 1) else values * (1 / feature.divisor)
        order = [feature.layout.index(axis) + 1 for axis in "hwkc" if axis in feature.layout]
        if order != sorted(order):
            raw = ops.transpose(raw, (0, *order))
        # Set once, because an enclosing model may cast the same pixels to float.
        is_uint8 = keras.backend.standardize_dtype(raw.dtype) == "uint8"
        divisor = feature.divisor or (255.0 if is_uint8 else 1.0)
        self.feature = dataclasses.replace(feature, divisor=divisor)
        return ops.cast(ops.reshape(raw, (-1, *self.encoded_shape)), "float32") * (1 / divisor)


def _encode_differences(frames: Any) -> Any:
    """Returns each frame's change to the next, and the last frame. XLA fuses this form best."""
    following = ops.pad(frames[..., 1:], [(0, 0), (0, 0), (0, 0), (0, 1)])
    gains = np.array([-_DIFFERENCE_GAIN] * (frames.shape[-1] - 1) + [_LAST_FRAME_GAIN], "float32")
    return following * _DIFFERENCE_GAIN + frames * gains


class ObservationEncoder(keras.layers.Layer):
    """Encodes each array of a possibly nested observation, and keeps the nesting."""

    def __init__(self, features: Sequence[Feature], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.parts = [FeatureEncoder(feature, dtype=self.dtype_policy) for feature in features]
        self.built = True

    def call(self, observations: Any) -> Any:
        return build_nested(
            {p.feature.path: p(p.feature.extract(observations)) for p in self.parts}
        )

    def compute_output_spec(self, observations: Any = None) -> Any:
        return build_nested(
            {
                part.feature.path: keras.KerasTensor(
                    (None, *part.encoded_shape), self.compute_dtype
                )
                for part in self.parts
            }
        )


def build_nested(by_path: dict[FeaturePath, Any]) -> Any:
    """Builds dicts and tuples out of the paths to their members."""
    if () in by_path:
        return by_path[()]
    children = {
        key: build_nested({path[1:]: value for path, value in by_path.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in by_path)
    }
    return tuple(children.values()) if list(children) == list(range(len(children))) else children
