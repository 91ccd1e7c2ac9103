"""The default settings on users' problems, optionally beside SB3's DQN at equal wall-clock time.

python -m benchmarks.defaults --groups problems --peers sb3 sb3-normalized sb3-tuned-normalized
"""

import statistics
from pathlib import Path

import tyro

from benchmarks.cases import GROUPS
from benchmarks.problems import PROBLEMS
from benchmarks.problems.solver import score_table, solve_problem
from benchmarks.processes import PinnedRunner, print_table


def main(
    groups: tuple[str, ...] = tuple(GROUPS),
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
    peers: tuple[str, ...] = (),
    out: Path = Path("runs/defaults"),
) -> None:
    """A peer is `sb3`, followed by any of `-tuned` and `-normalized` (for `VecNormalize`)."""
    names, runner = [name for group in groups for name in GROUPS[group]], PinnedRunner()

    def submit_seeds(variant: str, name: str, seconds: float) -> list:
        return [
            runner.submit(
                out / f"{variant}-{name}-{seed}.json", "train_case", variant, name, seed, seconds
            )
            for seed in seeds
        ]

    futures = {(name, "duel"): submit_seeds("duel", name, 0) for name in names}
    for name in names:
        seconds = statistics.median(future.result()["seconds"] for future in futures[name, "duel"])
        futures |= {(name, peer): submit_seeds(peer, name, seconds) for peer in peers}
    rows = []
    for name in names:
        if name in PROBLEMS:
            for label, table in solve_problem(problem := PROBLEMS[name]()).items():
                rows.append([name, label, f"{score_table(problem, table):.6g}", "", "", "", ""])
        for variant in "duel", *peers:
            rows.append([name, variant, *_summarize([x.result() for x in futures[name, variant]])])
    print_table(["Case", "Policy", "Mean", "Each seed", "Steps", "Seconds", "Warnings"], rows)


def _summarize(results: list[dict]) -> list[object]:
    scores = [result["score"] for result in results]
    return [
        f"{statistics.mean(scores):.6g}",
        ", ".join(f"{score:.4g}" for score in scores),
        *(f"{statistics.median(x[key] for x in results):,.0f}" for key in ("steps", "seconds")),
        sum(len(result.get("warnings", ())) for result in results),
    ]


if __name__ == "__main__":
    tyro.cli(main)
