"""Reads a CSV or Parquet file as a DataFrame whose index is the row number for error messages."""

import csv
import itertools
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from keras_duel.datasets.loading import PARQUET_SUFFIXES, TABLE_SUFFIXES, TEXT_SUFFIXES
from keras_duel.specs.table import normalize_label

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS, _SAMPLE_ROWS = 100, 1_000
# A decimal comma that cannot be a thousands separator, as the one in 1,234 can.
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")


class _Layout(NamedTuple):
    separator: str
    header_index: int
    header: list[str]


def read_table(path: Path, required: Collection[str], id_names: Collection[str]) -> pd.DataFrame:
    """`required` are the names that identify the header. Columns in `id_names` stay text."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        path.stat()  # Arrow's error for a missing file names only the path.
        return pq.read_table(path).to_pandas(split_blocks=True, ignore_metadata=True)
    if path.suffix.lower() not in TEXT_SUFFIXES:
        raise ValueError(
            f"A table must be one of {', '.join(TABLE_SUFFIXES)}. Received: "
            f"{path}. Read it with pandas, and pass the DataFrame."
        )
    try:
        return _read_csv(path, set(map(normalize_label, required)), id_names)
    except UnicodeError as error:
        raise ValueError(f'{path} is not UTF-8 text ({error}). Save it as "CSV UTF-8".') from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(
            f"Each row of {path} must have the cells that its header names: {str(error).strip()}"
        ) from None


def _read_csv(path: Path, required: set[str], id_names: Collection[str]) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, _SAMPLE_ROWS))
    rows = {x: list(csv.reader(lines, delimiter=x, skipinitialspace=True)) for x in _SEPARATORS}
    layouts = [
        _Layout(separator, *item)
        for separator in _SEPARATORS
        for item in enumerate(rows[separator][:_MAX_TITLE_ROWS])
    ]
    if not layouts:
        raise ValueError(f"{path} is empty. It needs a header and a row for each decision.")

    def rate_header(layout: _Layout) -> tuple[int, int]:
        return len(required & set(map(normalize_label, layout.header))), len(layout.header)

    separator, header_index, header = max(layouts, key=rate_header)
    cells = itertools.chain.from_iterable(rows[separator][header_index + 1 :])
    has_decimal_comma = any(_DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)
    id_keys = set(map(normalize_label, id_names))
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        table = pd.read_csv(
            path,
            sep=separator,
            decimal="," if has_decimal_comma else ".",
            encoding="utf-8-sig",
            skiprows=header_index + 1,
            names=range(len(header)),
            dtype={i: str for i, name in enumerate(header) if normalize_label(name) in id_keys},
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            # "None" and "NA" are ordinary categories.
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    table.columns, table.index = [x.strip() for x in header], table.index + header_index + 2
    table.attrs["decimal"] = "," if has_decimal_comma else "."
    return table.dropna(how="all")
