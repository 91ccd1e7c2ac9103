"""Published Atari scores, and the papers' ways of comparing scores across games."""

import csv
from importlib import resources
from typing import Any

from keras_duel.config.settings import Config

# The dueling paper's agents by (double, dueling, prioritized), as columns of its table.
_AGENTS = {
    (False, False, False): "dqn",
    (True, False, False): "ddqn",
    (True, True, False): "duel",
    (True, False, True): "prior",
    (True, True, True): "prior_duel",
}


def read_table(name: str) -> dict[str, dict[str, float]]:
    """Returns one of the files in `data/`, by game and then by column."""
    text = (resources.files(__package__) / "data" / f"{name}.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(text.splitlines())
    return {row.pop("game"): {column: float(x) for column, x in row.items()} for row in rows}


def load_published_scores() -> dict[str, dict[str, float]]:
    """The dueling paper's scores from no-op starts, with those of random and human play."""
    games = read_table("atari57_noop")
    # The paper tabulates 16,256.9, but its means come out only with 0.
    games["video_pinball"]["random"] = 0.0
    return games


def get_published_agent(config: Config) -> str | None:
    """The column of the paper's agent that has the same three switches."""
    return _AGENTS.get((config.double, config.dueling, config.prioritized))


def compute_human_normalized(score: Any, random: float, human: float) -> Any:
    """In percent: 0 is random play and 100 is human."""
    return 100 * (score - random) / (human - random)


def compute_improvement(score: float, baseline: float, random: float, human: float) -> float:
    """In percent of the way from random play to the better of the human and the baseline."""
    return 100 * (score - baseline) / (max(human, baseline) - random)
