"""The size, start-up cost and latency of each form of export, beside SB3 on the same networks.

python -m benchmarks.inference

Run it again when a preset changes.
"""

import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import keras_duel as kd
from benchmarks.browser import BrowserRunner, open_example_page
from benchmarks.export_agreement import FORMS, export_for_runtime
from benchmarks.first_action import measure_microseconds
from benchmarks.processes import measure, print_table
from keras_duel.deployment.litert_micro import LiteRTMicroRunner

NETWORKS = {"wide": "MLP 256x256", "atari": "Nature"}
SB3_VARIANTS = "sb3", "sb3-1-thread"
DUEL_VARIANTS = ("duel", "duel-2-threads")[: os.process_cpu_count()]
ROUND_COUNT = 5


def measure_fresh_processes(candidates: dict, observation_path: Path) -> dict:
    """Takes (variants, path) by key. Each cost is the best variant's median over the rounds."""
    samples = {key: {variant: [] for variant in x} for key, (x, _) in candidates.items()}
    for _, (key, (variants, path)) in itertools.product(range(ROUND_COUNT), candidates.items()):
        for variant in variants:
            arguments = variant, path, observation_path, time.monotonic()
            samples[key][variant].append(measure("first_action", *arguments))
    return {
        key: {
            cost: min(statistics.median(x[cost] for x in runs) for runs in by_variant.values())
            for cost in ("latency", "seconds", "mib")
        }
        for key, by_variant in samples.items()
    }


def measure_outside_python(runtime: str, path: Path, observation: np.ndarray) -> float:
    if runtime == "litert_micro":
        runner = LiteRTMicroRunner(path)
        return measure_microseconds(lambda: runner({"observation": observation[None]}))
    with open_example_page() as page:
        page.click("#pause")
        return BrowserRunner(page, path).measure_microseconds()


def compare_exports(directory: Path, name: str) -> None:
    agent, observation_path = kd.Agent.load(directory / name), directory / f"{name}.npy"
    reports = {
        (runtime, mode): export_for_runtime(agent, directory / f"{name}-{mode}", runtime, mode)
        for runtime, mode in FORMS
    }
    candidates = {"sb3": (SB3_VARIANTS, directory / f"{name}.zip")}
    for form, report in reports.items():
        if form[0] not in ("litert_micro", "litert_js"):
            candidates[form] = DUEL_VARIANTS, report.path
    costs = measure_fresh_processes(candidates, observation_path)
    sb3 = costs["sb3"]

    def format_costs(x: dict) -> list[str]:
        return [
            f"{x['latency']:,.1f} ({sb3['latency'] / x['latency']:.1f}x)",
            f"{x['seconds']:.2f} ({x['seconds'] / sb3['seconds']:.0%})",
            f"{x['mib']:,.0f} ({x['mib'] / sb3['mib']:.0%})",
        ]

    rows = [["SB3", "", "", "", *format_costs(sb3)]]
    for (runtime, mode), report in reports.items():
        row = [f"{runtime} {mode or 'float32'}", f"{report.size / 1000:,.0f}"]
        row += [f"{report.action_agreement:.1%}", report.arena_size or ""]
        if (runtime, mode) in costs:
            rows.append([*row, *format_costs(costs[runtime, mode])])
        else:
            latency = measure_outside_python(runtime, report.path, np.load(observation_path))
            rows.append([*row, f"{latency:,.1f}", "", ""])
    header = ["kB", "Same action", "Arena bytes", "Microseconds", "First action (s)", "Peak MiB"]
    print_table([NETWORKS[name], *header], rows)


def compare_agents(directory: Path) -> None:
    """Also saves each library's networks in `directory`."""
    ours, *peers = (
        measure("latency", x, directory, *NETWORKS) for x in ("duel-dqn", *SB3_VARIANTS)
    )
    rows = []
    for name, network in NETWORKS.items():
        for key, label, select_best, unit in (
            ("act_1", f"`act`, {network} (µs)", min, 1),
            ("act_1024", f"`act` on 1,024, {network} (ms)", min, 1_000),
            ("evaluate", f"`evaluate`, {network} (steps/s)", max, 1),
        ):
            values = select_best(peer[name][key] for peer in peers), ours[name][key]
            rows.append([label, *(f"{x / unit:,.2f}" for x in values)])
    print_table(["Call", "SB3", "keras_duel"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare_agents(Path(directory))
        for name in NETWORKS:
            compare_exports(Path(directory), name)
