"""Time to solve classic control, beside SB3 and SBX with RL Zoo's settings.

python -m benchmarks.time_to_score

Each run is pinned to one core, and all cores are used. Results are kept in --out, so an
interrupted benchmark goes on where it was.
"""

import json
import math
import statistics
from pathlib import Path

import tyro

from benchmarks.control_tasks import TASKS
from benchmarks.processes import PinnedRunner, print_table


def format_solve_times(results: list[dict]) -> str:
    """The median and each seed's seconds; a dash for one that never reached the score."""
    times = [result.get("seconds", math.inf) for result in results]
    median, *each = (f"{t:.1f}".replace("inf", "-") for t in (statistics.median(times), *times))
    return f"**{median}** ({', '.join(each)})"


def main(
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = tuple(range(1, 11)),
    peer_seeds: tuple[int, ...] = (1, 2, 3),
    peers: tuple[str, ...] = ("sbx", "sb3"),
    peer_seconds: float = 60,
    settings: str = "{}",
    out: Path = Path("runs/time-to-score"),
) -> None:
    """`settings` is a JSON object that goes over the preset, for an ablation."""
    runner = PinnedRunner()

    def submit_run(variant: str, task: str, seed: int):
        label = "-".join(f"{key}={value}" for key, value in json.loads(settings).items())
        path = out / (label if variant == "duel" else "") / f"{variant}-{task}-{seed}.json"
        seconds = math.inf if variant == "duel" else peer_seconds
        return runner.submit(path, "solve", variant, task, seed, seconds, settings)

    futures = {
        (task, variant): [submit_run(variant, task, seed) for seed in chosen]
        for task in tasks
        for variant, chosen in ({"duel": seeds} | dict.fromkeys(peers, peer_seeds)).items()
    }
    results = {key: [future.result() for future in runs] for key, runs in futures.items()}
    rows = [
        [task, *(format_solve_times(results[task, v]) for v in ("duel", *peers))] for task in tasks
    ]
    print_table(["Seconds to first reach the score", "keras_duel", *peers], rows)
    rows = []
    for task in tasks:
        finals = [result["final"] for result in results[task, "duel"]]
        passed = sum(score >= TASKS[task].score for score in finals)
        seconds = statistics.median(result["whole_run"] for result in results[task, "duel"])
        each = ", ".join(f"{score:.0f}" for score in finals)
        rows.append([task, f"{passed} of {len(finals)}", each, f"{seconds:.0f}"])
    print_table(["Final policy", "Solved", "Score of each seed", "Seconds of a whole run"], rows)


if __name__ == "__main__":
    tyro.cli(main)
