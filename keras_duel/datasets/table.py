"""Converts a table with one decision in each row to a `Dataset`."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces

from keras_duel.datasets import cells
from keras_duel.datasets.columns import DEFAULT_NAMES, TableColumns
from keras_duel.datasets.dataset import Chunk, Dataset
from keras_duel.datasets.episodes import order_episodes
from keras_duel.datasets.files import read_table
from keras_duel.datasets.transitions import TrajectoryLinker, Transitions, find_links
from keras_duel.envs.pool import START, STEP, TERMINATED, TimeStepBatch
from keras_duel.specs.table import Categories, TableSchema
from keras_duel.utils.files import parse_path

_MAX_ACTIONS = 1_000
# float32 is used unless its rounding exceeds this fraction of a column's spread.
_MAX_RELATIVE_ROUNDING = 1e-4
_BLOCK_ROWS = 32_768  # Their temporary arrays fit in the cache.


class _Rows(NamedTuple):
    """A table's parsed cells, in its own order."""

    frames: list[np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    masks: np.ndarray | None


def load_table(source: pd.DataFrame | str | os.PathLike[str], columns: TableColumns) -> Dataset:
    names, table = list(map(str, columns.list_names())), source
    if not isinstance(table, pd.DataFrame):
        id_names = [*DEFAULT_NAMES["episode_id_column"]]
        id_names = id_names if columns.episode_id_column is None else [columns.episode_id_column]
        table = read_table(parse_path(table), names, id_names)
    columns = columns.resolve(list(table.columns))
    if not (row_count := len(table)):
        raise ValueError("The table must have a row for each decision. Received none.")
    action_space, action_labels, actions = _parse_actions(table[columns.action_column])
    schema, frames = _parse_observations(table, columns)
    schema.actions = action_labels
    masks = _parse_masks(table, columns, action_space, action_labels, actions)
    rewards = cells.parse_numbers(table[columns.reward_column]).astype(np.float64, copy=False)
    order, events = order_episodes(table, columns)

    rows = _Rows(frames, actions.astype(np.int16), rewards, masks)
    if columns.next_observation_columns:
        chunk = _link_rows(rows, np.arange(row_count) if order is None else order, events)
        chunks, step_count = iter([chunk]), len(chunk[1])
    else:
        chunks = _shift_rows(rows, order, events)
        step_count = row_count + int(np.count_nonzero(events == TERMINATED))
    space = schema.create_observation_space(np.result_type(frames[-1].dtype, "f4"))
    return Dataset(space, action_space, masks is not None, chunks, step_count, row_count, schema)


def _parse_actions(column: pd.Series) -> tuple[spaces.Discrete, Categories | None, np.ndarray]:
    """The policy's actions are exactly the logged values."""
    if column.dtype.kind != "b" and not cells.is_categorical(column):
        values = cells.parse_numbers(column)
        low, high = values.min().item(), values.max().item()
        if values.dtype.kind in "iu" or (max(high, -low) < 2**53 and (values % 1 == 0).all()):
            values = values.astype(np.int64, copy=False)
            if high - low < _MAX_ACTIONS and max(high, -low) < 2**31:
                indices = values - int(low) if low else values
                if (counts := np.bincount(indices)).all():
                    return spaces.Discrete(len(counts), start=int(low)), None, indices
        column = pd.Series(values, column.index, name=column.name)
    if (count := column.nunique()) > _MAX_ACTIONS:
        raise ValueError(
            f"Column {column.name!r} may have {_MAX_ACTIONS:,} distinct actions. Received "
            f"{count:,}. Round them to the levels that you choose between."
        )
    indices, labels = cells.parse_categories(column)
    return spaces.Discrete(len(labels.labels)), labels, indices


def _parse_observations(
    table: pd.DataFrame, columns: TableColumns
) -> tuple[TableSchema, list[np.ndarray]]:
    """Returns the codes and the numbers. Rows of next observations follow the table's own rows."""
    codes, numbers, categories = [], [], []
    for index, name in enumerate(columns.observation_columns):
        next_names = (columns.next_observation_columns or [])[index : index + 1]
        parts = [table[x] for x in (name, *next_names)]
        if cells.is_categorical(parts[0]):
            for part in parts[1:]:
                cells.factorize(part, "a category")  # Reports an empty cell under its own column.
            joined = pd.concat(parts).rename(name)
            is_exact = isinstance(parts[0].dtype, pd.CategoricalDtype)
            values, labels = cells.parse_categories(
                joined.astype("category") if is_exact else joined
            )
            codes.append(values)
            categories.append(labels)
        else:
            arrays = list(map(cells.parse_numbers, parts))
            numbers.append(np.concatenate(arrays) if next_names else arrays[0])
    schema = TableSchema(columns=list(map(str, columns.observation_columns)), categories=categories)
    dtype = np.float64 if any(map(_requires_float64, numbers)) else np.float32
    return schema, [_stack_columns(*x) for x in ((codes, np.int64), (numbers, dtype)) if x[0]]


def _requires_float64(values: np.ndarray) -> bool:
    if np.can_cast(values.dtype, np.float32):
        return False
    sample = np.random.default_rng(0).choice(values, 4_096).astype(np.float64)
    low, high = np.quantile(sample, [0.25, 0.75])
    spread = high - low or float(values.max()) - float(values.min()) or np.inf
    return bool(np.spacing(np.float32(max(-low, high))) > _MAX_RELATIVE_ROUNDING * spread)


def _stack_columns(columns: list[np.ndarray], dtype: Any) -> np.ndarray:
    """Copies block by block, so that the strided writes stay in the cache."""
    stacked = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(stacked), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        for index, column in enumerate(columns):
            stacked[block, index] = column[block]
    return stacked


def _parse_masks(
    table: pd.DataFrame,
    columns: TableColumns,
    space: spaces.Discrete,
    labels: Categories | None,
    actions: np.ndarray,
) -> np.ndarray | None:
    """An action without a column is always allowed."""
    if not columns.action_mask_columns:
        return None
    values = labels.labels if labels else range(space.start, space.start + space.n)
    # As text, because that is how the command line gives a number.
    labels = Categories(column=str(columns.action_column), labels=list(map(str, values)))
    masks = np.ones((len(table), space.n), bool)
    for action, name in columns.action_mask_columns.items():
        index = int(labels.encode(str(action)))
        masks[:, index] = cells.parse_flag_column(table[name])
        if (is_forbidden := (actions == index) & ~masks[:, index]).any():
            rule = f"true, because that row's action is {action!r}"
            cells.raise_cell_error(table[name], is_forbidden.argmax(), rule)
    return masks


def _link_rows(rows: _Rows, order: np.ndarray, events: np.ndarray) -> Chunk:
    """For a table with next observations. A next mask that no row gives allows everything."""
    before, after = ([x[order + i * len(order), None] for x in rows.frames] for i in (0, 1))
    batch = Transitions(before, rows.rewards[order], after, events, None, None)
    if rows.masks is not None:
        masks, is_linked = rows.masks[order], np.append(find_links(batch), False)[:, None]
        batch = batch._replace(masks=masks, next_masks=np.roll(masks, -1, axis=0) | ~is_linked)
    steps, indices = TrajectoryLinker(0).link(batch)
    return steps, rows.actions[order][indices]


def _shift_rows(rows: _Rows, order: np.ndarray | None, events: np.ndarray) -> Iterator[Chunk]:
    """Yields time steps, each with the action and the reward of the row before it."""
    is_start, last_row = np.append(True, events[:-1] != STEP), 0
    for start in range(0, len(events), _BLOCK_ROWS):
        block = slice(start, min(start + _BLOCK_ROWS, len(events)))
        indices = np.arange(block.start, block.stop) if order is None else order[block]
        # A row that terminates is repeated as its own next state, which has no value.
        ends = np.flatnonzero(events[block] == TERMINATED)
        indices = np.insert(indices, ends + 1, indices[ends])
        step_events = np.where(is_start[block], np.int8(START), np.int8(STEP))
        previous, last_row = np.append(last_row, indices[:-1]), indices[-1]
        steps = TimeStepBatch(
            np.zeros(len(indices), np.int8),
            [x.take(indices, axis=0) for x in rows.frames],
            None if rows.masks is None else rows.masks.take(indices, axis=0),
            rows.rewards.take(previous),
            np.insert(step_events, ends + 1, TERMINATED),
        )
        yield steps, rows.actions.take(previous)
