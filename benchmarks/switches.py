"""What each of Rainbow's optional parts costs, and what it scores, with the other defaults.

python -m benchmarks.switches
"""

import contextlib
import time

import tyro

from benchmarks.problems import PROBLEMS
from benchmarks.problems.solver import score_agent
from benchmarks.processes import print_table
from keras_duel import Agent

SWITCHES = {
    "None": {},
    "Quantile": {"head_type": "quantile"},
    "Categorical": {"head_type": "categorical"},
    "Noisy": {"noisy_nets": True},
    "Munchausen": {"munchausen": True},
    "StreamLayerNorm": {"stream_layer_norm": True},
    "All": {"head_type": "categorical", "noisy_nets": True, "munchausen": True},
}


def main(
    problems: tuple[str, ...] = ("Inventory",),
    seeds: tuple[int, ...] = (100,),
    switches: tuple[str, ...] = tuple(SWITCHES),
) -> None:
    """Prints each seed's mean return, and the processor time of a run with its compilation.

    Args:
        problems: Names from benchmarks/problems.
        seeds: One run for each.
        switches: The rows to run.
    """
    rows = []
    for name in switches:
        cells, seconds = [], 0.0
        for problem in map(PROBLEMS.get, problems):
            scores = []
            for seed in seeds:
                start_time = time.process_time()
                with contextlib.closing(Agent(problem, seed=seed, **SWITCHES[name])) as agent:
                    agent.fit(verbose=0)
                seconds += time.process_time() - start_time
                scores.append(f"{score_agent(problem(), agent.act):,.6g}")
            cells.append("; ".join(scores))
        rows.append([name, *cells, f"{seconds / len(problems) / len(seeds):.0f}"])
        print(*rows[-1], flush=True)
    print_table(["Switch", *problems, "Seconds"], rows)


if __name__ == "__main__":
    tyro.cli(main)
