"""The time and memory from a Parquet file to an agent that is ready to train, beside pandas.

python -m benchmarks.table_loading

The time to build an agent, measured on a small file, is subtracted.
"""

import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from benchmarks.processes import print_table
from keras_duel import Agent

_EPISODE_LENGTH, _REPEATS = 200, 3


def generate_tables(row_count: int) -> dict[str, pd.DataFrame]:
    rng, (episodes, times) = (
        np.random.default_rng(0),
        np.divmod(np.arange(row_count), _EPISODE_LENGTH),
    )
    table = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=[*"abcd", "reward"]).assign(
        action=rng.integers(13, size=row_count),
        terminated=times == _EPISODE_LENGTH - 1,
        episode_id=episodes,
        timestamp=times,
    )
    regions = pd.Series(["north", "east", "south", "west"]).take(rng.integers(4, size=row_count))
    return {
        "Numbers, in episode order": table,
        "One column of text": table.assign(d=regions.array),
        "Episodes interleaved": table.sort_values("timestamp", kind="stable", ignore_index=True),
        "Rows shuffled": table.sample(frac=1, random_state=0, ignore_index=True),
    }


def create_agent(path: Path) -> Agent:
    return Agent.from_dataset(
        path, observation_columns=list("abcd"), action_column="action", reward_column="reward"
    )


def measure_seconds(function) -> float:
    def measure_once() -> float:
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    return min(measure_once() for _ in range(_REPEATS))


def main(row_count: int = 5_000_000) -> None:
    warnings.simplefilter("ignore")
    rows, small_tables = [], generate_tables(1_000)
    with tempfile.TemporaryDirectory() as directory:
        path, small_path = Path(directory, "large.parquet"), Path(directory, "small.parquet")
        for name, table in generate_tables(row_count).items():
            table.to_parquet(path)
            small_tables[name].to_parquet(small_path)
            pandas_seconds = measure_seconds(partial(pd.read_parquet, path))
            seconds, building = (
                measure_seconds(partial(create_agent, x)) for x in (path, small_path)
            )
            tracemalloc.start()  # It sees NumPy's arrays, and not Arrow's copy of the table.
            create_agent(path)
            peak_ratio = 1 + tracemalloc.get_traced_memory()[1] / table.memory_usage().sum()
            tracemalloc.stop()
            times = pandas_seconds, seconds - building, (seconds - building) / pandas_seconds
            rows.append([name, *(f"{x:.2f}" for x in (*times, peak_ratio))])
    print_table(["Table", "pandas, s", "Ours, s", "Ratio", "Peak memory / table"], rows)


if __name__ == "__main__":
    tyro.cli(main)
