"""Puts a table's rows in order, and finds where its episodes end."""

import warnings

import numpy as np
import pandas as pd

from keras_duel.datasets import cells
from keras_duel.datasets.columns import TableColumns
from keras_duel.envs.pool import STEP, TERMINATED, TRUNCATED
from keras_duel.specs.table import normalize_label

# A larger share of rows without a next state is worth a warning.
_MAX_QUIET_FRACTION = 0.05


def order_episodes(
    table: pd.DataFrame, columns: TableColumns
) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns the order of the rows (None if they are in it), and each ordered row's event."""
    ids = (
        None if columns.episode_id_column is None else _parse_ids(table[columns.episode_id_column])
    )
    order = None if ids is None or (ids[1:] >= ids[:-1]).all() else _sort_stably(ids)
    is_last = np.append(np.zeros(len(table) - 1, bool), True)
    if ids is not None:
        ordered_ids = _select_rows(ids, order)
        is_last[:-1] = ordered_ids[1:] != ordered_ids[:-1]
    if columns.timestamp_column is not None:
        order = _order_by_time(table[columns.timestamp_column], ids, order, ~is_last[:-1])
    events = np.full(len(table), STEP, np.int8)
    events[is_last] = TRUNCATED
    for name, event in (
        (columns.truncated_column, TRUNCATED),
        (columns.terminated_column, TERMINATED),
    ):
        if name is not None:
            events[_select_rows(cells.parse_flag_column(table[name]), order)] = event
    if not columns.next_observation_columns:
        _report_missing_next_states(events, columns)
    return order, events


def _select_rows(array: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    return array if order is None else array.take(order, axis=0)


def _parse_ids(column: pd.Series) -> np.ndarray:
    """Returns integers that sort the episodes as they first appear."""
    if column.dtype.kind in "iu" and column.is_monotonic_increasing:
        return column.to_numpy()
    codes, distinct = cells.factorize(column, "an episode's id")
    if not isinstance(distinct[0], str):
        return codes
    merged_codes, ids = pd.Index(distinct).astype(str).str.strip().factorize()
    # Unlike categories, generated ids often differ only in letter case.
    if (is_similar := ids.map(normalize_label).duplicated(keep=False)).any():
        warnings.warn(
            f"In column {column.name!r}, ids such as {ids[is_similar][:4].tolist()} differ only in "
            "spelling, and are taken as separate episodes. Spell them alike if they are one.",
            stacklevel=1,
        )
    return merged_codes[codes]


def _sort_stably(ids: np.ndarray) -> np.ndarray:
    """Sorts each id together with its position, which is several times faster than `argsort`."""
    keys = ids.astype(np.int64) << 32 | np.arange(len(ids))
    keys.sort()
    return keys & (2**32 - 1)


def _order_by_time(
    column: pd.Series, ids: np.ndarray | None, order: np.ndarray | None, is_followed: np.ndarray
) -> np.ndarray | None:
    times = cells.parse_timestamps(column)
    ordered = _select_rows(times, order)
    if is_reordered := ((ordered[1:] < ordered[:-1]) & is_followed).any():
        order = np.argsort(times)
        if ids is not None:
            order = order[_sort_stably(pd.factorize(ids)[0][order])]
        ordered = times[order]
    is_tied = (ordered[1:] == ordered[:-1]) & is_followed
    # Mostly equal times in one history are the sign of several, such as one for each shop.
    if is_tied.any() and (is_reordered or (ids is None and is_tied.mean() > 0.45)):
        position = is_tied.argmax() + 1
        cells.raise_cell_error(
            column,
            position if order is None else order[position],
            "a time that no other row of its episode has",
            "Pass episode_id_column if the table holds several histories, or use finer times.",
        )
    return order


def _report_missing_next_states(events: np.ndarray, columns: TableColumns) -> None:
    count, row_count = np.count_nonzero(events == TRUNCATED), len(events)
    fix = (
        "Pass terminated_column for rows after which nothing follows, or next_observation_columns."
    )
    if count == row_count:
        raise ValueError(f"None of the {row_count:,} rows has a next row in its episode. {fix}")
    is_unflagged = columns.terminated_column is None and columns.truncated_column is None
    if count > 1 and (is_unflagged or count > _MAX_QUIET_FRACTION * row_count):
        warnings.warn(
            f"{count:,} of {row_count:,} rows end an episode that did not terminate. Each serves "
            "as the next state of the row before it, and its own reward is not learned from. "
            f"{fix}",
            stacklevel=1,
        )
