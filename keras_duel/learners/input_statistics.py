"""Fits the encoder's statistics to the replay buffer, and lets them follow it for the whole run.

After the first fit they move no faster than the optimizer moves the weights, so the network keeps
up with them, and with a learning rate of zero they stay as they are.
"""

import math

import numpy as np

from keras_duel.learners.state import TrainingState
from keras_duel.networks.encoder import FeatureEncoder

_SAMPLE_COUNT = 1_000
_MIN_SAMPLE_COUNT = 128
_MAX_SAMPLE_VALUES = 1 << 20
# The relative change that each update allows, as a fraction of the learning rate, and its limit.
_RELATIVE_SPEED = 0.5
_MAX_CHANGE = 0.25
# Smaller differences are ignored, as sampling noise: in deviations, and as a log ratio.
_TOLERANCE = 0.5
# The median of |x| for a standard normal x.
_NORMAL_QUANTILE = 0.6745
_MAX_TAIL_RATIO = 32.0
_MEAN_CLIP = 2.0
# A cell of a grid takes its channel's deviation if its own is within this factor of that.
_SHARED_DEVIATION_RANGE = 8.0


class InputStatistics:
    def __init__(self, state: TrainingState) -> None:
        self._state = state
        self._parts = [x for x in state.q_network.encoder.parts if x.feature.statistics]
        size = sum(math.prod(part.encoded_shape) for part in self._parts) or 1
        self._sample_count = min(max(_MAX_SAMPLE_VALUES // size, _MIN_SAMPLE_COUNT), _SAMPLE_COUNT)
        self._is_fitted = not self._parts

    def update(self, update_count: int) -> None:
        """Moves the statistics by as much as `update_count` updates allow."""
        state = self._state
        if not self._is_fitted:
            self._fit_from_scratch()
        parts = [part for part in self._parts if part.feature.statistics == "standardize"]
        if update_count and parts and self._is_fitted and not state.q_network.has_frozen_torso():
            learning_rate = float(state.optimizer.keras_optimizer.learning_rate.numpy())
            max_change = min(_RELATIVE_SPEED * learning_rate * update_count, _MAX_CHANGE)
            observations = self._sample_observations(self._sample_count)
            for part in parts:
                _move_statistics(part, part.feature.extract(observations), max_change)

    def _fit_from_scratch(self) -> None:
        """Refits each time the replay buffer doubles, until the sample is large enough."""
        q_network, row_count = self._state.q_network, len(self._state.replay)
        count = min(float(part.count) for part in self._parts)
        # A model that was trained by other means depends on the statistics that it has.
        is_final = q_network.has_frozen_torso() if count else q_network.is_trained()
        if count >= _SAMPLE_COUNT or is_final:
            self._is_fitted = True
        elif row_count >= max(2 * count, 1):
            observations = self._sample_observations(2 * self._sample_count)
            is_full = row_count >= min(_SAMPLE_COUNT, self._state.config.buffer_size // 2)
            for part in self._parts:
                fit_statistics(part, part.feature.extract(observations))
                part.count.assign(max(row_count, _SAMPLE_COUNT * is_full))

    def _sample_observations(self, count: int) -> object:
        replay, spec = self._state.replay, self._state.env_spec.observations
        indices = replay.sample_indices(count, self._state.progress.updates)
        return spec.pack_arrays(replay.storage.get_observations(indices))


def fit_statistics(part: FeatureEncoder, raw: np.ndarray) -> None:
    """Replaces the statistics by those of a batch."""
    if part.feature.origin_dtype:
        part.origin.assign(np.sort(raw, axis=0)[len(raw) // 2].astype(part.feature.origin_dtype))
    values = np.asarray(part.convert_to_float(raw))
    if part.feature.statistics == "center":
        part.mean.assign(values.mean(axis=(0, -1), dtype=np.float64)[..., None])
        return
    center, deviation = _estimate_center_and_deviation(values, is_grid=bool(part.feature.layout))
    part.mean.assign(center)
    part.deviation.assign(deviation)


def _move_statistics(part: FeatureEncoder, raw: np.ndarray, max_change: float) -> None:
    values, is_grid = np.asarray(part.convert_to_float(raw)), bool(part.feature.layout)
    target_center, target_deviation = _estimate_center_and_deviation(values, is_grid)
    center, deviation = part.mean.numpy(), part.deviation.numpy()
    # An element that was constant so far was encoded as 0, and that value still is.
    spread = np.maximum(target_deviation, np.abs(target_center - center))
    start = np.where(deviation > 0, deviation, spread)
    unit = np.where(start > 0, start, 1).astype(np.float64)

    def limit_change(change: np.ndarray) -> np.ndarray:
        return np.sign(change) * np.clip(np.abs(change) - _TOLERANCE, 0, max_change)

    # While the centre is far from the data, a smaller deviation would only slow it down.
    log_ratio = np.log(np.where(spread > 0, spread / unit, 1))
    new_deviation = start * np.exp(limit_change(log_ratio))
    new_center = center + start * limit_change((target_center - center) / unit)
    if (new_center != center).any() or (new_deviation != deviation).any():
        part.mean.assign(new_center)
        part.deviation.assign(new_deviation)


def _estimate_center_and_deviation(
    values: np.ndarray, is_grid: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each element's clipped mean, and a deviation from the values that are not its median.

    Unlike the mean and the standard deviation, these are not distorted by an outlier, and do not
    magnify an element that is nearly always the same. A constant element has a deviation of 0.
    """
    columns = np.sort(np.ascontiguousarray(np.moveaxis(values, 0, -1)))
    center = columns[..., len(values) // 2]
    differences = columns - center[..., None]
    typical, large = _compute_nonzero_quantiles(np.abs(differences), 0.5, 0.9)
    # The lower limit is for an element that mostly holds rounding noise.
    deviation = np.maximum(typical, large / _MAX_TAIL_RATIO)
    # The median itself would map a frequent state to zeros, from which no kernel learns.
    limit = _MEAN_CLIP * deviation[..., None]
    center = center + np.clip(differences, -limit, limit).mean(axis=-1)
    if is_grid:  # A convolution shares its weights between cells, so they should share a unit.
        (shared,) = _compute_nonzero_quantiles(deviation.reshape(-1, deviation.shape[-1]).T, 0.5)
        ratio = deviation / np.where(shared > 0, shared, 1)
        is_similar = (ratio > 1 / _SHARED_DEVIATION_RANGE) & (ratio < _SHARED_DEVIATION_RANGE)
        deviation = np.where(is_similar | (deviation == 0), shared, deviation)
    return center, deviation / _NORMAL_QUANTILE


def _compute_nonzero_quantiles(magnitudes: np.ndarray, *quantiles: float) -> np.ndarray:
    """Returns each quantile of the positive values along the last axis, or 0 if there are none."""
    counts = np.count_nonzero(magnitudes, axis=-1, keepdims=True)
    from_end = (counts * (1 - np.array(quantiles))).astype(int)
    return np.moveaxis(np.take_along_axis(np.sort(magnitudes), -1 - from_end, axis=-1), -1, 0)
