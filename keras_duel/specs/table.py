"""The columns and categories of a policy that was learned from a table."""

import functools
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

type Label = bool | int | float | str

NUMBERS_KEY, CATEGORIES_KEY = "numbers", "categories"


def normalize_label(label: Any) -> Any:
    """Text that differs only in letter case, Unicode form or surrounding spaces is one name."""
    is_text = isinstance(label, str)
    return unicodedata.normalize("NFKC", label).strip().casefold() if is_text else label


class Categories(BaseModel):
    """The values of a column. The code of a value is its index in `labels`."""

    column: str
    labels: list[Label]

    @functools.cached_property
    def _code_by_label(self) -> dict[Any, int]:
        codes = {label: code for code, label in enumerate(self.labels)}
        return {normalize_label(label): code for label, code in codes.items()} | codes

    def encode(self, values: Any) -> np.ndarray:
        """Returns the code of one value, or of each in an array."""
        array, table = np.asarray(values, object), self._code_by_label
        codes = [table.get(x, table.get(normalize_label(x), -1)) for x in array.ravel().tolist()]
        if -1 in codes:
            raise ValueError(
                f"{self.column!r} must be one of the logged categories {self.labels!r:.300}. "
                f"Received: {array.ravel()[codes.index(-1)]!r:.200}."
            )
        return np.array(codes, np.int64).reshape(array.shape)


class TableSchema(BaseModel):
    """Converts a row by column name to the arrays that the model takes.

    With only numeric columns, that is one vector. Otherwise it is a dict of the `"numbers"` and the
    codes of the `"categories"`, each in the order of `columns`.

    Attributes:
        columns: The observation columns, in the user's order.
        categories: Those of them that are categorical.
        actions: None if the actions are consecutive integers, which need no codes.
    """

    columns: list[str]
    categories: list[Categories] = []
    actions: Categories | None = None

    @functools.cached_property
    def numeric_columns(self) -> list[str]:
        categorical = {x.column for x in self.categories}
        return [name for name in self.columns if name not in categorical]

    def create_observation_space(self, dtype: Any) -> spaces.Space:
        box = spaces.Box(-np.inf, np.inf, (len(self.numeric_columns),), dtype)
        if not self.categories:
            return box
        codes = spaces.MultiDiscrete([len(x.labels) for x in self.categories])
        return spaces.Dict({CATEGORIES_KEY: codes} | ({NUMBERS_KEY: box} if box.shape[0] else {}))

    def encode(self, observation: Any) -> Any:
        """Takes a dict, Series or DataFrame, a list of dicts, or values in the order of `columns`.

        A member of the observation space is returned as it is.
        """
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            rows = [self._select_columns(row) for row in observation]
            cells = {name: [row[name] for row in rows] for name in self.columns}
        elif hasattr(observation, "keys"):
            keys = set(observation.keys())
            if self.categories and keys <= {NUMBERS_KEY, CATEGORIES_KEY} - set(self.columns):
                return observation
            cells = self._select_columns(observation)
        elif self.categories:
            array = np.asarray(observation, object)
            if array.shape[-1:] != (len(self.columns),):
                raise ValueError(
                    f"An observation must have a value for each of {self.columns}, by name or in "
                    f"that order. Received: {observation!r:.200}."
                )
            cells = dict(zip(self.columns, np.moveaxis(array, -1, 0), strict=True))
        else:
            return observation
        parts = {
            NUMBERS_KEY: [_convert_numbers(name, cells[name]) for name in self.numeric_columns],
            CATEGORIES_KEY: [x.encode(cells[x.column]) for x in self.categories],
        }
        arrays = {key: np.stack(columns, axis=-1) for key, columns in parts.items() if columns}
        return arrays if self.categories else arrays[NUMBERS_KEY]

    def _select_columns(self, row: Any) -> dict[str, Any]:
        names = list(row.keys())
        keys = {normalize_label(str(x)): x for x in names} | {str(x): x for x in names}
        found = {name: keys.get(name, keys.get(normalize_label(name))) for name in self.columns}
        if missing := [name for name, key in found.items() if key is None]:
            raise ValueError(
                f"An observation needs the columns {missing}. Received: {names!r:.300}."
            )
        return {name: row[key] for name, key in found.items()}


def _convert_numbers(column: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except ValueError, TypeError:
        raise ValueError(f"{column!r} must be a number. Received: {values!r:.200}.") from None
