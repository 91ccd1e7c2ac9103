"""Fits a model's `ValueScale` to the rewards in the replay buffer.

Rewards are divided by a scale. They are also centred, as long as all episodes that terminate have
one length: only then does an offset leave the best policy as it is. When a statistic changes, the
output layers are adjusted so that Q does not (PopArt, van Hasselt et al. 2016).
"""

import enum
from typing import NamedTuple

import numpy as np

from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.learners.state import TrainingState
from keras_duel.networks.value_scale import ValueScale
from keras_duel.replay.storage import RewardTransform

# The scale changes only when it is wrong by more than this factor.
_SCALE_TOLERANCE = 2.0
# Beyond this ratio of scales, what was learned from constant rewards is noise.
_MAX_PRESERVED_RATIO = 30.0
_MAX_TAIL_RATIO = 32.0
_HORIZON_SAMPLE_COUNT = 512
_HORIZON_RIDGE = 1e-4


class Mode(enum.IntEnum):
    """What the rewards have shown so far. It never decreases, and is stored in the model."""

    UNFITTED, NO_REWARD, CONSTANT, CENTERED, UNCENTERED = range(5)


class _Statistics(NamedTuple):
    mode: Mode
    offset: float
    scale: float


class ValueStatistics:
    def __init__(self, state: TrainingState, layer: ValueScale) -> None:
        self._state, self._layer, self._storage = state, layer, state.replay.storage

    def update(self, is_due: bool) -> RewardTransform:
        """Refits if `is_due`, or if the rewards have no scale yet."""
        layer = self._layer
        mode, offset, scale = (x.numpy() for x in (layer.mode, layer.reward_offset, layer.scale))
        current = _Statistics(Mode(int(mode)), float(offset), float(scale))
        if is_due or current.mode <= Mode.NO_REWARD:
            current = self._refit(current)
        return RewardTransform(current.offset, current.scale, current.mode == Mode.CENTERED)

    def _refit(self, old: _Statistics) -> _Statistics:
        q_network, layer = self._state.q_network, self._layer
        is_new = old.mode == Mode.UNFITTED and not q_network.is_trained()
        # A model that was trained by other means knows no offset.
        min_mode = Mode.UNCENTERED if old.mode == Mode.UNFITTED and not is_new else old.mode
        lengths = self._storage.find_episode_length_range()
        new = self._estimate(
            old, min_mode, has_fixed_length=lengths is None or np.ptp(lengths) == 0
        )
        if new != old and not is_new and old.mode != Mode.NO_REWARD:
            if q_network.has_frozen_outputs():
                return old
            self._preserve_q_values(old, new)
        if old.mode == Mode.NO_REWARD:  # These were measured before there was a unit.
            self._storage.action_gaps *= np.float32(new.scale / old.scale)
        if new != old:
            for variable, value in zip(
                (layer.mode, layer.reward_offset, layer.scale), new, strict=True
            ):
                variable.assign(float(value))
        if new.mode == Mode.CENTERED:
            self._fit_horizon(lengths[0] if lengths else None)
        return new

    def _estimate(self, old: _Statistics, min_mode: Mode, has_fixed_length: bool) -> _Statistics:
        rewards = self._storage.get_rewards()
        low, high = rewards.min(), rewards.max()
        if low == high == 0:
            return old._replace(mode=max(min_mode, Mode.NO_REWARD))
        if min_mode == Mode.UNCENTERED or not has_fixed_length:
            # A rare large reward must not hide the usual ones, which decide most actions.
            magnitudes = np.abs(rewards[rewards != 0])
            scale = max(np.median(magnitudes), np.sqrt(np.mean(rewards**2)) / _MAX_TAIL_RATIO)
            mode, offset = Mode.UNCENTERED, 0.0
        elif low == high:
            return (
                old if old.mode >= Mode.CONSTANT else _Statistics(Mode.CONSTANT, 0.0, _round(high))
            )
        else:
            mode, scale = Mode.CENTERED, rewards.std()
            # An unseen goal may end the costs, so values start above a negative mean.
            optimistic = np.clip(0, mean := rewards.mean(), mean + scale)
            offset = old.offset if old.mode == mode else optimistic
        if mode == old.mode and 1 / _SCALE_TOLERANCE < scale / old.scale < _SCALE_TOLERANCE:
            return old
        return _Statistics(mode, float(offset), _round(scale))

    def _preserve_q_values(self, old: _Statistics, new: _Statistics) -> None:
        """Keeps Q as it is; after a change of offset, for a state with the mean horizon."""
        factor = old.scale / new.scale
        shift = (old.offset - new.offset) * self._compute_mean_horizon() / new.scale
        if old.mode == Mode.CONSTANT and factor > _MAX_PRESERVED_RATIO:
            factor = shift = self._storage.action_gaps[:] = 0.0
        for index, online in enumerate(self._state.model.head.get_scale_weights()):
            for weight in self._state.target_network.get_both_copies(online):
                weight.assign(weight.numpy() * factor + (shift if index == 0 else 0))

    def _sample_horizons(self, length: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns row indices, and the discounted number of steps that follow each."""
        gamma, storage = self._state.config.gamma, self._storage
        indices = self._state.replay.sample_indices(
            _HORIZON_SAMPLE_COUNT, self._state.progress.updates
        )
        steps_left = length - storage.times[indices] if length else np.full(len(indices), np.inf)
        if gamma == 1:
            return indices, np.minimum(steps_left, storage.times.max())
        return indices, (1 - gamma**steps_left) / (1 - gamma)

    def _compute_mean_horizon(self) -> float:
        lengths = self._storage.find_episode_length_range()
        length = lengths[0] if lengths and lengths[0] == lengths[1] else None
        return float(self._sample_horizons(length)[1].mean())

    def _fit_horizon(self, length: int | None) -> None:
        """Ridge regression on the torso's features. It affects reported values, and no action."""
        state, (indices, horizons) = self._state, self._sample_horizons(length)
        kernel, bias = np.zeros(self._layer.horizon_kernel.shape[0]), horizons.mean()
        if np.ptp(horizons) > 1e-6 * bias:
            arrays = state.env_spec.observations.pack_arrays(
                self._storage.get_observations(indices)
            )
            with use_dtype_policy(state.model, "float32"):
                features = state.model.compute_features(state.model.encoder(arrays), False)
            mean = np.mean(features, axis=0, dtype=np.float64)
            kernel = _solve_ridge(np.asarray(features) - mean, horizons - bias)
            bias -= mean @ kernel
        self._layer.horizon_kernel.assign(kernel[:, None])
        self._layer.horizon_bias.assign(bias)


def _round(scale: float) -> float:
    """Returns the magnitude as the model stores it, in float32."""
    return float(max(np.float32(abs(scale)), np.finfo(np.float32).tiny))


def _solve_ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solves the primal or the dual system, whichever is smaller."""
    is_dual = inputs.shape[1] > len(inputs)
    gram = inputs @ inputs.T if is_dual else inputs.T @ inputs
    gram += np.eye(len(gram)) * (_HORIZON_RIDGE * gram.diagonal().mean() + 1e-12)
    if is_dual:
        return inputs.T @ np.linalg.solve(gram, targets)
    return np.linalg.solve(gram, inputs.T @ targets)
