"""A study's learning curves, and the paper's chart of improvements."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.studies.comparison import Comparison
from keras_duel.utils.imports import import_optional

_CURVE_POINTS = 100


def _create_figure(width: float, height: float) -> Any:
    figure = import_optional("matplotlib.figure", "studies").Figure
    return figure(figsize=(width, height), layout="constrained")


def draw_curves(comparison: Comparison, path: Path) -> None:
    count = len(comparison.envs)
    columns = count if count <= 3 else math.ceil(count**0.5)
    rows = math.ceil(count / columns)
    figure, lines = _create_figure(max(3.7 * columns, 7), 2.8 * rows + 1), {}
    for position, env in enumerate(comparison.envs, start=1):
        panel = figure.add_subplot(rows, columns, position, title=env)
        panel.xaxis.set_major_formatter(
            import_optional("matplotlib.ticker", "studies").EngFormatter(sep="")
        )
        panel.grid(alpha=0.3)
        for i, variant in enumerate(comparison.variants):
            if curve := comparison.compute_curve(env, variant, _CURVE_POINTS):
                steps, (mean, low, high) = curve
                style = {"color": f"C{i}", "linestyle": ("-", "--", ":")[i // 10 % 3]}
                (lines[variant],) = panel.plot(steps, mean, **style)
                panel.fill_between(steps, low, high, color=f"C{i}", alpha=0.15, linewidth=0)
    figure.supxlabel("Environment steps. Bands: 95% intervals over seeds", fontsize="medium")
    figure.supylabel("Training return", fontsize="medium")
    if lines:
        figure.legend(lines.values(), lines, loc="outside upper center", ncols=columns + 2)
    figure.savefig(path, dpi=100)


def draw_improvements(comparison: Comparison, path: Path) -> None:
    others = [variant for variant in comparison.variants if variant != comparison.baseline]
    columns = 1 if len(others) == 1 else 2
    rows = math.ceil(len(others) / columns)
    figure = _create_figure(max(5.5 * columns, 7), (0.3 * len(comparison.scales) + 1) * rows + 0.6)
    panel = None
    for position, variant in enumerate(others, start=1):
        title = f"{variant} over {comparison.baseline}"
        panel = figure.add_subplot(rows, columns, position, title=title, sharex=panel)
        measured, published = (
            comparison.compute_improvements(variant, flag) for flag in (False, True)
        )
        envs = sorted(measured, key=lambda env: measured[env])
        series = {"This study": measured} | (
            {"Published, 200M frames": published} if published else {}
        )
        height = 0.8 / len(series)
        for i, (label, values) in enumerate(series.items()):
            positions = np.arange(len(envs)) + 0.4 - height * (i + 0.5)
            bars = panel.barh(
                positions, [values.get(e, math.nan) for e in envs], height, label=label
            )
            panel.bar_label(bars, fmt="%+.1f%%", fontsize=7, padding=2)
        panel.set_yticks(range(len(envs)), envs)
        panel.axvline(0, color="black", linewidth=0.8)
        panel.use_sticky_edges = False
        panel.margins(x=0.15, y=0.01)
        if published:
            panel.legend(fontsize="small")
    figure.supxlabel("% of (better of human and baseline, less random)", fontsize="medium")
    figure.savefig(path, dpi=100)
