"""Corrects n-step returns for exploration (after Harutyunyan et al. 2016).

An exploratory action a in state s loses max Q(s, ·) - Q(s, a) in expectation. Adding that gap to
its reward gives the greedy policy's return, and a rare reward still travels n steps at a time.
"""

import numpy as np

from keras_duel.replay.storage import GapCorrection, RewardTransform, RingStorage

# A maximum of noisy values overstates the gap. So up to this fraction of it is left out, but no
# more than this multiple of the noise, which vanishes as the policy settles.
_MAX_SHRINKAGE = 0.25
_NOISE_FACTOR = 200.0
# Where the noise reaches this fraction of the mean gap, adding gaps would only inflate Q.
_MAX_NOISE_RATIO = 1 / 3
_MAX_NOISE_ROWS = 8_192
_MAX_CORRECTION = 0.375  # In standard deviations of the reward.


def create_gap_correction(
    storage: RingStorage, transform: RewardTransform, inflation: float = 0.0
) -> GapCorrection:
    """Estimates the noise from the gaps of recent actions that were greedy when they were taken.

    `inflation` is the part of a gap, up to one normalised reward, that a Munchausen bonus adds.
    """
    rows = storage.get_newest_indices(min(storage.filled_size // 4, _MAX_NOISE_ROWS))
    recent_gaps, is_exploratory = storage.action_gaps[rows], storage.exploratory[rows]
    noise, mean_gap = (
        float(recent_gaps[x].sum()) / max(int(x.sum()), 1)
        for x in (~is_exploratory & storage.valid_mask[rows], is_exploratory)
    )
    trust = max(1 - noise / (_MAX_NOISE_RATIO * mean_gap), 0) if mean_gap else 1
    # A large gap is a poor estimate, so the return ends before that action instead.
    limit = _MAX_CORRECTION * transform.scale if transform.is_centered else np.inf

    def compute_correction(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaps = storage.action_gaps[indices] * storage.exploratory[indices]
        if inflation:
            gaps -= inflation * np.minimum(gaps, np.float32(transform.scale))
        shrunk = gaps - np.minimum(_MAX_SHRINKAGE * gaps, _NOISE_FACTOR * noise)
        return np.minimum(shrunk, trust * gaps), shrunk <= limit

    return compute_correction
