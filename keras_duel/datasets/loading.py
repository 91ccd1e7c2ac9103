"""Selects the reader for a source of logs."""

import os
from typing import Any

from keras_duel.datasets.columns import TableColumns
from keras_duel.datasets.dataset import Dataset
from keras_duel.datasets.minari_episodes import load_minari_dataset
from keras_duel.utils.imports import import_optional

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
TABLE_SUFFIXES = *TEXT_SUFFIXES, *PARQUET_SUFFIXES


def load_dataset(source: Any, columns: TableColumns) -> Dataset:
    if hasattr(source, "iterate_episodes"):
        if given := [role for role, value in columns._asdict().items() if value is not None]:
            raise ValueError(f"A Minari dataset has no columns. Remove {', '.join(given)}.")
        return load_minari_dataset(source)
    if not isinstance(source, str | os.PathLike | import_optional("pandas", "datasets").DataFrame):
        raise TypeError(
            "source must be a pandas DataFrame, the path of a CSV or Parquet file, or a "
            f"MinariDataset. Received: {type(source).__name__}."
        )
    return import_optional("keras_duel.datasets.table", "datasets").load_table(source, columns)
