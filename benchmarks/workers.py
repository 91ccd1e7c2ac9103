"""Training speed with slow environments in workers, beside SB3 with SubprocVecEnv.

python -m benchmarks.workers
"""

import statistics

import tyro

from benchmarks.processes import measure, print_table

#: Workers, and the shortest and the longest step in milliseconds.
CASES = (8, 5, 5), (32, 20, 20), (32, 5, 5), (8, 1, 10)
RAY_CASE = 32, 20, 20


def main(rounds: int = 3, seconds: int = 8) -> None:
    """Prints steps per second, and their share of the limit: workers divided by the step time.

    Args:
        rounds: Times that each library runs each case.
        seconds: Length of each timed call.
    """
    rows = []
    for case in CASES:
        worker_count, low, high = case
        limit = 2_000 * worker_count / (low + high)
        variants = ["sb3", "duel", *["duel-ray"] * (case == RAY_CASE)]
        samples = [
            [measure("slow_env", x, *case, seconds) for x in variants] for _ in range(rounds)
        ]
        print(case, samples, flush=True)
        rates = [statistics.median(x["rate"] for x in runs) for runs in zip(*samples, strict=True)]
        cells = [f"{rate:,.0f} ({rate / limit:.0%})" for rate in rates]
        rows.append([worker_count, f"{low} to {high}", f"{limit:,.0f}", *cells, ""][:6])
    print_table(["Workers", "Step (ms)", "Limit", "SB3", "keras_duel", "On two Ray nodes"], rows)


if __name__ == "__main__":
    tyro.cli(main)
