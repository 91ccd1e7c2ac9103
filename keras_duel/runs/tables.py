"""The CSV files of a run, which have a `step` column and which people may edit."""

import csv
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_duel.actors.progress import Episode
from keras_duel.learners.metrics import LOG_COLUMNS
from keras_duel.utils.files import wrap_write_errors, write_atomically

METRICS_FILE, EPISODES_FILE = "metrics.csv", "episodes.csv"
_BUILT_IN_COLUMNS = {*LOG_COLUMNS, *Episode._fields}
_COUNT_COLUMNS = "step", "updates", "episodes"


def read_table(path: Path) -> tuple[list[str], list[list[str]]]:
    """Returns the header and the rows, without a last row that a kill left incomplete."""
    try:
        text = path.read_text(encoding="utf-8-sig").lstrip()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        lines = [
            row
            for row in csv.reader(io.StringIO(text), delimiter=delimiter)
            if "".join(row).strip()
        ]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path} must be a UTF-8 CSV file ({error}).") from None
    header, *rows = lines or [["step"]]
    if rows and len(rows[-1]) < len(header):
        rows.pop()
    header = [
        x.lower() if x.lower() in _BUILT_IN_COLUMNS - {*header} else x
        for x in map(str.strip, header)
    ]
    if delimiter == ";":  # A spreadsheet uses this separator where the decimal mark is a comma.
        rows = [[cell.replace(",", ".") for cell in row] for row in rows]
    for row in [header] * ("step" not in header) + rows:
        if (
            row is header
            or len(row) != len(header)
            or not row[header.index("step")].strip().isdecimal()
        ):
            raise ValueError(
                f"{path} must have a header with a step column, then rows of the same length with "
                f"a whole number there. Received: {row}."
            )
    return header, rows


def read_records(path: Path) -> list[dict[str, float]]:
    """Returns the rows by column name. A cell that is not a number becomes NaN."""

    def parse_cell(name: str, cell: str) -> float:
        try:
            return int(cell) if name in _COUNT_COLUMNS else float(cell)
        except ValueError:
            return math.nan

    header, rows = read_table(path)
    return [{k: parse_cell(k, cell) for k, cell in zip(header, row, strict=True)} for row in rows]


def truncate_table(path: Path, columns: Iterable[str], max_step: float = math.inf) -> list[str]:
    """Rewrites the file with at least `columns`, without rows after `max_step`. Returns the header.

    A file that cannot be parsed is kept under another name, so that it never blocks training.
    """
    try:
        header, rows = read_table(path) if path.exists() else (["step"], [])
    except ValueError as error:
        backups = (path.with_suffix(f".unreadable-{n}.csv") for n in itertools.count(1))
        backup = path.rename(next(backup for backup in backups if not backup.exists()))
        warnings.warn(f"{error} It was renamed to {backup.name}.", stacklevel=1)
        header, rows = ["step"], []
    added = [name for name in columns if name not in header]
    rows = [row + [""] * len(added) for row in rows if int(row[header.index("step")]) <= max_step]
    with write_atomically(path) as temporary_path:
        append_rows(temporary_path, [header + added, *rows], "w")
    return header + added


def append_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Appends rows by column name, and first adds the columns that the file lacks."""
    with wrap_write_errors(path), path.open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        header = next(csv.reader(file), [])
    if records[0].keys() - header:
        header = truncate_table(path, records[0])
    append_rows(path, ([record.get(name) for name in header] for record in records))


def append_rows(path: Path, rows: Iterable[Sequence[Any]], mode: str = "a") -> None:
    """Writes NaN, which stands for "not measured", as an empty cell."""
    with wrap_write_errors(path), path.open(mode, encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([cell if cell == cell else "" for cell in row] for row in rows)
