"""Learning from logs with the default settings, beside d3rlpy's DiscreteCQL and DiscreteBCQ.

python -m benchmarks.offline

A seed determines both the logs and the training.
"""

import statistics
from pathlib import Path

import numpy as np
import tyro

from benchmarks.logs import LOGGERS, write_logs
from benchmarks.processes import PinnedRunner, print_table


def main(
    logs: tuple[str, ...] = tuple(LOGGERS)[:12],
    seeds: tuple[int, ...] = (11,),
    variants: tuple[str, ...] = ("duel", "d3rlpy-cql", "d3rlpy-bcq", "duel-worse"),
    out: Path = Path("runs/offline"),
) -> None:
    """`duel` is `from_dataset`, and `duel-observe` is `observe` followed by 25,000 updates.

    `duel-worse` is trained to be worse than its logs, as a test of `estimate_policy_value`.
    """
    runner = PinnedRunner()
    paths = {(name, seed): write_logs(name, seed, out / "logs") for name in logs for seed in seeds}
    futures = {
        (name, variant, seed): runner.submit(
            out / f"{variant}-{name}-{seed}.json",
            "train_logs",
            variant,
            name,
            seed,
            path.absolute(),
        )
        for (name, seed), path in paths.items()
        for variant in variants
    }
    rows = []
    for name in logs:
        data = np.load(paths[name, seeds[0]])
        logged_return = data["rewards"].sum() / (data["terminated"] | data["truncated"]).sum()
        rows.append(row := [name, f"{logged_return:.5g}"])
        for variant in variants:
            results = [futures[name, variant, seed].result() for seed in seeds]
            scores = ", ".join(f"{x['score']:.5g}" for x in results)
            row.append(f"{scores} ({statistics.median(x['seconds'] for x in results):.1f} s)")
    print_table(["Logs", "Logged return", *variants], rows)
    rows = [
        [*key, *_summarize(x.result())] for key, x in futures.items() if "verdict" in x.result()
    ]
    header = "Logged value", "True value", "Estimate", "Interval", "Holds", "Verdict", "Seconds"
    print_table(["Logs", "Policy", "Seed", *header], rows)


def _summarize(result: dict) -> list[object]:
    (low, high), true_value = result["interval"], result["true_value"]
    estimate = ["", "Unbounded", ""]
    if result["value"] is not None:
        estimate = [f"{result['value']:.4g}", f"{low:.4g} to {high:.4g}", low <= true_value <= high]
    values = (f"{x:.4g}" for x in (result["logged_value"], true_value))
    return [*values, *estimate, result["verdict"], f"{result['estimate_seconds']:.0f}"]


if __name__ == "__main__":
    tyro.cli(main)
