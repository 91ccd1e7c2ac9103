"""Does bfloat16 learn as well as float32? Rerun it when the "atari" preset changes.

python -m benchmarks.precision
"""

from pathlib import Path

import tyro

from keras_duel import Agent


def main(
    game: str = "benchmarks.tasks:RgbCatch-v0",
    steps: int = 8_000,
    seeds: tuple[int, ...] = (1, 2, 3, 4),
    episodes: int = 400,
    out: Path = Path("runs/precision"),
) -> None:
    """Trains the preset in both precisions, and prints the score of each run."""
    for seed in seeds:
        for precision in "mixed_bfloat16", "float32":
            agent = Agent(game, seed=seed, precision=precision, total_steps=steps, eval_interval=0)
            agent.fit(run_dir=out / f"{game}-{precision}-{seed}", verbose=0)
            print(f"seed {seed}, {precision}: {agent.evaluate(episodes)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
