"""Parses the cells of one column. An error names the row and the column."""

import re
import warnings
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from keras_duel.datasets.flags import FLAG_RULE, convert_flags
from keras_duel.envs.pool import MAX_REWARD
from keras_duel.specs.table import Categories, normalize_label

MAX_CATEGORIES = 10_000
# Also a number with a currency, a percent sign or separators, which must not become a category.
_NUMBER_LIKE = re.compile(r"[^\w]*\d[\d.,'\s]*([eE][-+]?\d+)?[^\w+]*")


def raise_cell_error(column: pd.Series, position: Any, rule: str, fix: str = "") -> NoReturn:
    value = column.iloc[[position]].tolist()[0]
    received = "an empty cell" if pd.isna(value) is True else f"{value!r:.200}"
    raise ValueError(
        f"Row {column.index[position]}, column {column.name!r} must be {rule}. Received: "
        f"{received}. {fix or 'Correct the cell.'}"
    )


def factorize(column: pd.Series, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each cell's index into the distinct values, which are in order of appearance."""
    try:
        codes, values = column.factorize()
    except TypeError:
        raise_cell_error(column, 0, rule, "Give each element of an array a column of its own.")
    if codes.min() < 0:
        raise_cell_error(column, codes.argmin(), rule)
    return codes, np.asarray(values, object)


def is_categorical(column: pd.Series) -> bool:
    """Text is categorical unless most of its cells look like numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind != "O":
        return isinstance(column.dtype, pd.CategoricalDtype)
    sample = column.iloc[:: max(len(column) // 1_000, 1)].dropna().tolist()
    text_count = sum(isinstance(x, str) and not _NUMBER_LIKE.fullmatch(x) for x in sample)
    return 2 * text_count > len(sample)


def parse_numbers(column: pd.Series) -> np.ndarray:
    """Returns finite numbers, in the column's own dtype if that is numeric."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
    elif column.dtype.kind in "mM":
        raise_cell_error(column, 0, "a number", "Convert it, such as to the hour or the weekday.")
    else:
        codes, distinct = factorize(column, "a number")
        decimal = column.attrs.get("decimal", ".")
        values = np.array([_convert_number(x, decimal) for x in distinct])[codes]
    if values.dtype.kind == "f" and not (max(values.max(), -values.min()) <= MAX_REWARD):
        position = (np.abs(values) <= MAX_REWARD).argmin()
        fix = "Write it with no unit and no thousands separator."
        is_text = isinstance(column.iloc[position], str)
        raise_cell_error(column, position, "a finite number", fix * is_text)
    return values


def _convert_number(value: Any, decimal: str) -> float:
    if isinstance(value, str) and decimal == ",":
        value = value.translate({ord(","): ".", ord("."): ","})
    try:
        return float(value)
    except ValueError, TypeError:
        return np.nan


def parse_flag_column(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        flags = convert_flags(column.to_numpy())
    else:
        codes, distinct = factorize(column, FLAG_RULE)
        flags = convert_flags(distinct)[codes]
    if flags.min() < 0:
        raise_cell_error(column, flags.argmin(), FLAG_RULE)
    return flags.view(bool)


def parse_categories(column: pd.Series) -> tuple[np.ndarray, Categories]:
    """Returns codes into sorted labels. Spellings of one text are merged under the commonest."""
    codes, distinct = factorize(column, "a category")
    if len(distinct) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {column.name!r} may have {MAX_CATEGORIES:,} categories. Received "
            f"{len(distinct):,}, such as {distinct[0]!r:.100}. Group them, or convert it to "
            "numbers."
        )
    is_exact = isinstance(column.dtype, pd.CategoricalDtype)
    labels = [x.item() if isinstance(x, np.generic) else x for x in distinct]
    groups: dict[Any, list[int]] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
        label = labels[code]
        if not isinstance(label, int | float | str) or normalize_label(label) == "":
            raise_cell_error(column, (codes == code).argmax(), "text or a number")
        groups.setdefault(label if is_exact else normalize_label(label), []).append(code)
    keys = sorted(groups, key=lambda x: (isinstance(x, str), x))
    new_codes = np.empty(len(labels), np.int64)
    for new_code, key in enumerate(keys):
        new_codes[groups[key]] = new_code
    if merged := [[labels[i] for i in group] for group in groups.values() if len(group) > 1]:
        warnings.warn(
            f"In column {column.name!r}, each of {merged!r:.200} is taken as one category. To keep "
            'them apart, pass a DataFrame with that column as .astype("category").',
            stacklevel=1,
        )
    kept = [labels[groups[key][0]] for key in keys]
    kept = [x.strip() if isinstance(x, str) and not is_exact else x for x in kept]
    return new_codes[codes], Categories(column=str(column.name), labels=kept)


def parse_timestamps(column: pd.Series) -> np.ndarray:
    """Returns numbers in the order of the times."""
    if column.dtype.kind in "biuf":
        return parse_numbers(column)
    if column.dtype.kind in "mM":
        if column.hasnans:
            raise_cell_error(column, column.isna().argmax(), "a time")
        return column.astype("int64").to_numpy()
    codes, distinct = factorize(column, "a time")
    texts = pd.Index(distinct).astype(str).str.strip()
    if pd.notna(pd.to_numeric(texts[:1], errors="coerce")[0]):
        return parse_numbers(column)
    formats: list[str | None] = ["ISO8601"]
    if not re.match(r"\d{4}-", texts[0]):
        with warnings.catch_warnings(action="ignore"):
            formats = [
                guess_datetime_format(texts[0], x) for x in (False, not texts[0][:4].isdigit())
            ]
    readings = [
        pd.to_datetime(texts, format=x or "ISO8601", errors="coerce", utc=True) for x in formats
    ]
    if not (complete := [x.asi8 for x in readings if not x.hasnans]):
        is_invalid = min((x.isna() for x in readings), key=np.count_nonzero)
        raise_cell_error(column, is_invalid[codes].argmax(), "a time, such as 2027-01-31 14:05")
    if (differs := complete[0].argsort() != complete[-1].argsort()).any():
        position = (codes == complete[0].argsort()[differs.argmax()]).argmax()
        fix = "The order of day and month is ambiguous here, so write the year first."
        raise_cell_error(column, position, "a time, such as 2027-01-31 14:05", fix)
    return complete[0][codes]
