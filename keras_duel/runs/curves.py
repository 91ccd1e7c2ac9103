"""Draws learning curves from run directories."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_duel.runs import tables
from keras_duel.utils.imports import import_optional

_PANELS = {
    "episode_return": "Return (line: training, dots: evaluation)",
    "mean_q": "Mean Q",
    "loss": "Loss",
    "epsilon": "Epsilon",
}


def read_metrics(run_directory: Path) -> dict[str, np.ndarray]:
    path = run_directory / tables.METRICS_FILE
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Pass a run directory.")
    header, rows = tables.read_table(path)
    if not rows:
        raise ValueError(f"{path} has no rows yet. A run adds one each log_interval steps.")
    columns = "step", "eval_return", *_PANELS
    if missing := set(columns) - set(header):
        raise ValueError(f"{path} lacks the columns {sorted(missing)}.")
    cells = dict(zip(header, zip(*rows, strict=True), strict=True))
    try:
        return {c: np.array([cell.strip() or "nan" for cell in cells[c]], float) for c in columns}
    except ValueError as error:
        raise ValueError(f"{path} must contain plain numbers: {error}") from None


def plot_curves(run_directories: Sequence[Path], output: Path) -> None:
    figure = import_optional("matplotlib.figure", "plot").Figure(
        figsize=(10, 6), layout="constrained"
    )
    tick_formatter = import_optional("matplotlib.ticker", "plot").EngFormatter
    panels = dict(zip(_PANELS, figure.subplots(2, 2, sharex=True).flat, strict=True))
    lines = []
    for run_directory in run_directories:
        metrics = read_metrics(run_directory)
        marker = "." if len(metrics["step"]) < 3 else None
        for column, panel in panels.items():
            (line,) = panel.plot(metrics["step"], metrics[column], marker=marker)
        panels["episode_return"].plot(metrics["step"], metrics["eval_return"], "o", c=line.get_c())
        lines.append(line)
    for column, panel in panels.items():
        panel.set_title(_PANELS[column])
        panel.xaxis.set_major_formatter(tick_formatter(sep=""))
        panel.grid(alpha=0.3)
    figure.supxlabel("Environment steps")
    legend = figure.legend(
        lines, list(map(str, run_directories)), loc="outside upper center", ncols=3
    )
    for label in legend.get_texts():
        label.set_parse_math(False)
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)
