"""Training speed beside SB3, SBX and Tianshou, as medians of interleaved runs.

python -m benchmarks.throughput [--held-out]
"""

import statistics
from collections import defaultdict

import tyro

from benchmarks.processes import measure, print_table
from benchmarks.workloads import HELD_OUT, MAIN


def collect(plan: dict[str, list[str]], rounds: int, seconds: float) -> dict:
    samples = defaultdict(list)
    for number in range(1, rounds + 1):
        for variant, names in plan.items():
            rates = measure("measure", variant, seconds, *names)
            print(f"round {number} {variant}:", {n: round(r) for n, r in rates.items()}, flush=True)
            for name, rate in rates.items():
                samples[name, variant].append(rate)
    return {key: statistics.median(rates) for key, rates in samples.items()}


def main(rounds: int = 3, seconds: float = 3.0, held_out: bool = False) -> None:
    """Prints environment steps per second, as Markdown.

    Args:
        rounds: Times that each contender runs each workload.
        seconds: Length of each timed call.
        held_out: Run the workloads that nothing was tuned on, beside SB3.
    """
    workloads = HELD_OUT if held_out else MAIN
    every = list(workloads)
    images = [name for name in every if workloads[name].images]
    # PyTorch can be faster on one thread for a small network, so SB3 gets the better of the two.
    plan = {"sb3": every, "duel-dqn": every, "sb3-1-thread": [n for n in every if n not in images]}
    if not held_out:
        plan |= {"sbx": every, "duel-dueling": every, "tianshou": every}
        plan |= {"duel-dqn-float32": images, "duel-dueling-float32": images}
    medians = collect(plan, rounds, seconds)

    def table(ours: str, peers: dict[str, list[str]]) -> None:
        rows = []
        for name in every:
            theirs = [max(medians.get((name, v), 0) for v in group) for group in peers.values()]
            own = [medians[name, v] for v in (ours, f"{ours}-float32") if (name, v) in medians]
            speeds = (
                [f"{rate:,.0f}" for rate in own],
                [f"{rate / max(theirs):.2f}x" for rate in own],
            )
            cells = [cell[0] + "".join(f" ({c} in float32)" for c in cell[1:]) for cell in speeds]
            rows.append([name, *(f"{rate:,.0f}" for rate in theirs), *cells])
        print_table(["Workload", *peers, "keras_duel", "Ratio"], rows)

    table("duel-dqn", {"SB3": ["sb3", "sb3-1-thread"]} | ({} if held_out else {"SBX": ["sbx"]}))
    if not held_out:
        table("duel-dueling", {"Tianshou": ["tianshou"]})


if __name__ == "__main__":
    tyro.cli(main)
