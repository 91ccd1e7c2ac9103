"""Draws the frames of `keras-duel play --saliency`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from keras_duel.analysis.saliency import get_dueling_features, saliency
from keras_duel.analysis.video import RenderedStep
from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.networks.encoder import build_nested
from keras_duel.networks.features import Feature
from keras_duel.specs.actions import ActionSpec
from keras_duel.specs.observations import MASK_KEY
from keras_duel.utils.imports import import_optional

_HEIGHT, _CAPTION_HEIGHT, _GAP, _BARS_WIDTH, _MAX_BARS = 316, 24, 6, 230, 18
_FRAMES_PER_CHUNK = 256
_WHITE, _GREY, _RED, _GREEN = (235,) * 3, (120,) * 3, (255, 60, 40), (90, 210, 120)


class SaliencyFrames:
    """Puts the value map, the advantage map and the streams' outputs side by side.

    Each map keeps one scale, that of its largest frames so far, so a dark frame means that the
    stream hardly responds there.
    """

    def __init__(self, model: Any, env: gym.Env) -> None:
        self._model = model
        self._features = get_dueling_features(model)
        self._image = next((feature for feature in self._features if feature.layout), None)
        self._actions = ActionSpec(env.action_space)
        meanings = getattr(env.unwrapped, "get_action_meanings", lambda: self._actions.table)
        self._action_names = list(map(str, meanings()))
        self._is_atari = hasattr(env.unwrapped, "ale")
        self._scales = {"value": 1e-30, "advantage": 1e-30}
        self._font = import_optional("PIL.ImageFont", "video").load_default(13)

    def __call__(self, steps: Iterator[RenderedStep]) -> Iterator[np.ndarray]:
        while chunk := list(itertools.islice(steps, _FRAMES_PER_CHUNK)):
            obs = _stack_observations(self._features, [step.observation for step in chunk])
            action_masks = np.stack([self._get_action_mask(step) for step in chunk])
            with use_dtype_policy(self._model, "float32"):
                values, advantages = map(np.asarray, self._model.streams(obs, training=False))
            saliency_maps = {
                of: self._compute_saliency(obs, action_masks, of) for of in self._scales
            }
            axis_limit = float(np.quantile(np.abs(advantages), 0.95))
            for i, step in enumerate(chunk):
                maps = [
                    self._draw_saliency(step, saliency_map[i], of)
                    for of, saliency_map in saliency_maps.items()
                ]
                best_action = int(np.where(action_masks[i], advantages[i], -np.inf).argmax())
                caption = f"V = {values[i, 0]:.2f}, advantages:"
                bars = self._draw_bars(
                    caption, self._action_names, advantages[i], axis_limit, best_action
                )
                render_panels = (
                    [] if self._image else [self._add_caption("", _resize_to_panel(step.frame))]
                )
                yield np.concatenate([*render_panels, *maps, bars], axis=1)

    def _get_action_mask(self, step: RenderedStep) -> np.ndarray:
        is_dict = isinstance(step.observation, dict)
        mask = step.observation.get(MASK_KEY, step.mask) if is_dict else step.mask
        return (
            np.ones(self._actions.num_actions, bool)
            if mask is None
            else self._actions.parse_mask(mask)
        )

    def _compute_saliency(self, obs: Any, action_masks: np.ndarray, of: str) -> np.ndarray:
        """One value for each pixel, or each element of a vector, scaled to about [0, 1]."""
        maps = saliency(self._model, obs, of, action_mask=action_masks)
        if self._image:
            saliency_map = _sum_channels(self._image, self._image.extract(maps))
        else:
            saliency_map = np.hstack(
                [f.extract(maps).reshape(len(action_masks), -1) for f in self._features]
            )
        peaks = saliency_map.reshape(len(saliency_map), -1).max(axis=1)
        self._scales[of] = max(self._scales[of], float(np.quantile(peaks, 0.75)))
        return saliency_map / self._scales[of]

    def _draw_saliency(self, step: RenderedStep, saliency_map: np.ndarray, of: str) -> np.ndarray:
        caption = f"{of.capitalize()} saliency"
        if self._image is None:
            return self._draw_bars(
                caption, _list_element_names(self._features), saliency_map, 1.0, None
            )
        if self._is_atari:
            grey = _resize_to_panel(step.frame).mean(axis=2)
        else:  # Other environments' renderings need not align with the observation.
            model_input = _sum_channels(
                self._image, np.asarray(self._image.extract(step.observation))[None]
            )[0]
            grey = _resize_to_panel(
                cv2.normalize(model_input, model_input, 0, 255, cv2.NORM_MINMAX)
            )
        red = cv2.resize(np.minimum(saliency_map, 1), grey.shape[::-1])[..., None]
        return self._add_caption(caption, (1 - red) * 0.7 * grey[..., None] + red * _RED)

    def _add_caption(self, caption: str, image: np.ndarray) -> np.ndarray:
        padded = np.pad(image.astype(np.uint8), ((_CAPTION_HEIGHT, 0), (0, _GAP), (0, 0)))
        return self._draw_text(padded, [((4, 5), caption, _WHITE)])

    def _draw_text(self, image: np.ndarray, texts: list[tuple[Any, str, Any]]) -> np.ndarray:
        canvas = import_optional("PIL.Image", "video").fromarray(image)
        drawing = import_optional("PIL.ImageDraw", "video").Draw(canvas)
        for position, text, colour in texts:
            drawing.text(position, text, colour, self._font)
        return np.asarray(canvas)

    def _draw_bars(
        self,
        caption: str,
        names: Sequence[str],
        values: np.ndarray,
        axis_limit: float,
        best_action: int | None,
    ) -> np.ndarray:
        """With `best_action`, the bars are signed advantages. Only the largest ones are shown."""
        image, texts = np.zeros((_HEIGHT, _BARS_WIDTH, 3), np.uint8), []
        ranked = sorted(range(len(values)), key=lambda i: (i != best_action, -values[i]))
        visible_indices = sorted(ranked[:_MAX_BARS])
        row_height = min(_HEIGHT // len(visible_indices), 26)
        zero, span = (110, 115) if best_action is None else (195, 33)
        for row, i in enumerate(visible_indices):
            colour = _RED if best_action is None else _GREEN if i == best_action else _GREY
            end = zero + round(span * np.clip(values[i] / (axis_limit or 1), -1, 1))
            image[
                row * row_height + 3 : row * row_height + 15, min(zero, end) : max(zero, end) + 1
            ] = colour
            texts.append(
                ((4, row * row_height), names[i][:14], _GREEN if i == best_action else _WHITE)
            )
            if best_action is not None:
                texts.append(((120, row * row_height), f"{values[i]:+.2f}", _WHITE))
        return self._add_caption(caption, self._draw_text(image, texts))


def _stack_observations(features: Sequence[Feature], observations: list[Any]) -> Any:
    return build_nested(
        {
            f.path: np.stack([f.extract(observation) for observation in observations])
            for f in features
        }
    )


def _sum_channels(feature: Feature, batch: np.ndarray) -> np.ndarray:
    """Sums over stacked frames and channels."""
    summed_axes = [i + 1 for i, axis in enumerate(feature.layout or "") if axis not in "hw"]
    return np.asarray(batch.sum(axis=tuple(summed_axes), dtype=np.float32))


def _resize_to_panel(image: np.ndarray) -> np.ndarray:
    width = max(round(_HEIGHT * image.shape[1] / image.shape[0] / 2), 1) * 2
    return cv2.resize(image, (width, _HEIGHT), interpolation=cv2.INTER_AREA)


def _list_element_names(features: Sequence[Feature]) -> list[str]:
    return [
        (".".join(map(str, feature.path)) or "obs") + (str(list(index)) if index else "")
        for feature in features
        for index in np.ndindex(feature.shape)
    ]
