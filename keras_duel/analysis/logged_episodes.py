"""The episodes in a replay buffer, and the discounted return that they obtained."""

import math
from typing import NamedTuple

import numpy as np

from keras_duel.replay.storage import RingStorage

MIN_EPISODES = 10
_MAX_HORIZON = 2_000
_NEGLIGIBLE_DISCOUNT = 1e-3
_MAX_IGNORED_CUT_FRACTION = 0.05
_JACKKNIFE_GROUPS = 50


class LoggedEpisodes(NamedTuple):
    """One entry for each transition.

    Attributes:
        rows: Its index in the storage.
        episodes: The number of its episode.
        times: The steps since that episode began; negative if its beginning is not stored.
        horizon: The number of steps that returns are summed over.
    """

    rows: np.ndarray
    episodes: np.ndarray
    times: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    horizon: int


def find_episodes(storage: RingStorage, gamma: float) -> LoggedEpisodes:
    """A few long histories are cut into episodes of `horizon` steps."""
    rows = np.flatnonzero(storage.valid_mask)
    ends = storage.get_next_indices(rows)
    terminal = storage.terminal[ends]
    # Pointer jumping finds each row's first ancestor, and its distance from it.
    roots, times = np.arange(storage.filled_size), np.zeros(storage.filled_size, np.int64)
    roots[ends[~terminal]], times[ends[~terminal]] = rows[~terminal], 1
    while (further := times[roots]).any():
        roots, times = roots[roots], times + further
    roots, times = roots[rows], times[rows]

    horizon = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)) if 0 < gamma < 1 else _MAX_HORIZON
    horizon = min(horizon, _MAX_HORIZON) if gamma else 1
    # The logs show no return beyond the point at which the episodes that go on were cut off.
    cut_lengths = times[~terminal & ~storage.valid_mask[ends]] + 1
    is_common = len(cut_lengths) > max(_MAX_IGNORED_CUT_FRACTION * np.count_nonzero(times == 0), 1)
    if is_common or cut_lengths.max(initial=-1) >= times.max():
        horizon = min(horizon, int(cut_lengths.max()))
    has_start = storage.times[roots] == 0
    if np.count_nonzero(has_start & (times == 0)) < MIN_EPISODES:
        horizon = min(horizon, max(len(rows) // MIN_EPISODES, 1))
        roots, times = roots + storage.size * (times // horizon), times % horizon
    else:
        times = np.where(has_start, times, -1)
    episodes = np.unique(roots, return_inverse=True)[1]
    return LoggedEpisodes(rows, episodes, times, storage.rewards[ends], terminal, horizon)


def estimate_logged_return(logs: LoggedEpisodes, gamma: float) -> tuple[float, float]:
    """Returns the mean discounted return and its standard error.

    Each step's reward is averaged over the episodes that were observed for that long, and weighted
    by the Kaplan-Meier probability of reaching it. So an episode that was cut short adds no bias.
    """
    is_used = (logs.times >= 0) & (logs.times < logs.horizon)
    episodes = np.unique(logs.episodes[is_used], return_inverse=True)[1]
    group_count = min(_JACKKNIFE_GROUPS, int(episodes.max()) + 1)
    cells = episodes % group_count * logs.horizon + logs.times[is_used]
    sums = np.array(
        [
            np.bincount(cells, x, group_count * logs.horizon).reshape(group_count, -1)
            for x in (None, logs.rewards[is_used], logs.terminal[is_used])
        ]
    )
    totals = sums.sum(axis=1, keepdims=True)
    counts, rewards, terminations = np.concatenate([totals, totals - sums], axis=1)
    counts = np.maximum(counts, 1)
    discounts = np.cumprod(gamma * (1 - terminations / counts), axis=1)
    mean_rewards = rewards / counts
    value, *left_out = mean_rewards[:, 0] + (discounts[:, :-1] * mean_rewards[:, 1:]).sum(axis=1)
    return float(value), float(np.std(left_out) * math.sqrt(group_count - 1))
