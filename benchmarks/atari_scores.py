"""Scores of the "atari" preset, and the time that they took.

python -m benchmarks.atari_scores Boxing Qbert
python -m benchmarks.atari_scores Pong --seeds 1 2 3 4 5 --target 18 --minutes 8
"""

import contextlib
import json
import os
import time
from pathlib import Path

import numpy as np
import psutil
import tyro

from keras_duel import Agent
from keras_duel.analysis.evaluation import Evaluation
from keras_duel.studies.scores import compute_human_normalized, read_table
from keras_duel.studies.statistics import compute_interquartile_mean
from keras_duel.utils.files import write_json

STEPS_BETWEEN_CHECKS, SCREENING_EPISODES = 50_000, 4


def read_clock() -> float:
    """On one core, processor time is the wall-clock time that an undisturbed run would take."""
    return time.process_time() if os.process_cpu_count() == 1 else time.perf_counter()


def train(
    agent: Agent, run_dir: Path, episodes: int, target: float | None, seconds: float
) -> tuple[Evaluation, float]:
    """Returns the last score and the seconds of training before it."""
    spent = 0.0
    while True:
        started = read_clock()
        agent.fit(None if target is None else STEPS_BETWEEN_CHECKS, run_dir=run_dir, verbose=0)
        spent += read_clock() - started
        if target is None or spent >= seconds:
            return agent.evaluate(episodes), spent
        promising = agent.evaluate(SCREENING_EPISODES, seed=10**6).mean >= target
        if promising and (score := agent.evaluate(episodes)).mean >= target:
            return score, spent


def main(
    games: tyro.conf.Positional[list[str]],
    seeds: tuple[int, ...] = (1,),
    settings: str = "{}",
    episodes: int = 30,
    target: float | None = None,
    minutes: float = 15,
    out: Path = Path("runs/atari"),
) -> None:
    """Trains each game and seed. The clock includes building and checkpoints, but no evaluation.

    Args:
        games: Names such as Pong or MsPacman.
        seeds: One run for each.
        settings: A JSON object that goes over the preset.
        episodes: Episodes in a score.
        target: Train until this score, and not to total_steps. It is checked every 50,000 steps.
        minutes: Training time after which a run gives up on the target.
        out: Where the run directories go.
    """
    published, changes = read_table("atari100k"), json.loads(settings)
    normalized_scores = []
    cores = len(psutil.Process().cpu_affinity())
    for game in games:
        for seed in seeds:
            run_dir = out / f"{game}-{seed}"
            if run_dir.exists():
                raise FileExistsError(f"{run_dir} exists, and a resumed run cannot be timed.")
            started = read_clock()
            agent = Agent(f"{game}NoFrameskip-v4", seed=seed, eval_interval=0, **changes)
            building = read_clock() - started
            with contextlib.closing(agent):
                score, training = train(agent, run_dir, episodes, target, 60 * minutes - building)
            spent = round((building + training) / 60, 2)
            cost = {"step": agent.steps, "minutes": spent, "cores": cores}
            write_json(run_dir / "evaluation.json", cost | score.to_json())
            print(f"{game}, seed {seed}: {score}; {cost}", flush=True)
            if reference := published.get(score.protocol["game"]):
                bounds = reference["random"], reference["human"]
                normalized_scores.append(compute_human_normalized(score.mean, *bounds) / 100)
                print(f"  human-normalised {normalized_scores[-1]:.2f}; SPR {reference['spr']}")
    if normalized_scores:
        iqm, mean = (
            compute_interquartile_mean(np.array(normalized_scores)),
            np.mean(normalized_scores),
        )
        print(f"Human-normalised IQM {iqm:.2f}, mean {mean:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
