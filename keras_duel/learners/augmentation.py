"""Random shifts of the images that the online network trains on (Kostrikov et al. 2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from keras_duel.networks.features import Feature, FeaturePath


class RandomShift(NamedTuple):
    """Moves all images of a batch by one offset of up to `pixels`, and repeats their edges.

    It applies after the encoder, whose statistics belong to each pixel's original position.

    Attributes:
        image_axes: The path of each image, and its height and width axes in a batch.
    """

    pixels: int
    image_axes: dict[FeaturePath, tuple[int, int]]

    @classmethod
    def from_features(cls, pixels: int, features: Sequence[Feature], is_encoded: bool) -> Self:
        """Images are channels-last if `is_encoded`, and otherwise in their own layout."""
        layouts = {x.path: "hw" if is_encoded else x.layout for x in features if x.layout}
        axes = {k: (x.index("h") + 1, x.index("w") + 1) for k, x in layouts.items() if pixels}
        return cls(pixels, axes)

    def __call__(self, encoded: Any, seed: tf.Tensor) -> Any:
        offsets = tf.random.stateless_uniform((2,), seed, -self.pixels, self.pixels + 1, tf.int32)

        def shift_image(path: FeaturePath, image: tf.Tensor) -> tf.Tensor:
            for axis, offset in zip(
                self.image_axes.get(path, ()), tf.unstack(offsets), strict=False
            ):
                size = image.shape[axis]
                indices = tf.clip_by_value(tf.range(size) + offset, 0, size - 1)
                image = tf.gather(image, indices, axis=axis)
            return image

        images = [shift_image(*item) for item in keras.tree.flatten_with_path(encoded)]
        return keras.tree.pack_sequence_as(encoded, images)
