"""Arranges a study's results by environment and variant, beside the published scores."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keras_duel.studies import scores, statistics
from keras_duel.studies.plan import RunSpec
from keras_duel.studies.results import RunResult
from keras_duel.studies.spec import StudySpec
from keras_duel.studies.statistics import Estimate


class Comparison:
    """The data for the report's tables and plots.

    Attributes:
        scales: The random and the human score, for each environment that has them.
        published: The paper's score for an environment and a variant, where it has both.
    """

    def __init__(
        self, spec: StudySpec, runs: Sequence[RunSpec], results: Sequence[RunResult]
    ) -> None:
        self.envs = [env.name for env in spec.envs]
        self.variants = list(spec.variants)
        self.baseline = spec.baseline or self.variants[0]
        self.results: dict[tuple[str, str], list[RunResult]] = defaultdict(list)
        self.scales: dict[str, tuple[float, float]] = {}
        self.published: dict[tuple[str, str], float] = {}
        games = scores.load_published_scores()
        for run, result in zip(runs, results, strict=True):
            env, game = run.env, games.get(run.game or "")
            self.results[env.name, run.variant].append(result)
            if env.random is not None and env.human is not None:
                self.scales[env.name] = env.random, env.human
            elif game:
                self.scales[env.name] = game["random"], game["human"]
            if game and (agent := scores.get_published_agent(run.config)):
                self.published[env.name, run.variant] = game[agent]

    def get_finished_scores(self, env: str, variant: str) -> np.ndarray:
        return np.array([r.score for r in self.results[env, variant] if r.score is not None])

    def get_imputed_scores(self, env: str, variant: str) -> np.ndarray:
        """Every seed's score, with a failed run counted as random play."""
        random, _ = self.scales[env]
        return np.array(
            [random if r.score is None else r.score for r in self.results[env, variant]]
        )

    def compute_aggregates(
        self, variant: str, published: bool = False
    ) -> dict[str, Estimate] | None:
        """Human-normalised aggregates; None if the paper lacks one of the environments."""
        if published and any((env, variant) not in self.published for env in self.scales):
            return None
        tasks = [
            scores.compute_human_normalized(self._get_scores(env, variant, published), *scale)
            for env, scale in self.scales.items()
        ]
        return {
            name: statistics.compute_estimate(f, tasks) for name, f in statistics.AGGREGATES.items()
        }

    def compute_improvements(self, variant: str, published: bool = False) -> dict[str, float]:
        """The paper's measure of a variant against the baseline, for each environment."""
        pair = variant, self.baseline
        improvements = {}
        for env, scale in self.scales.items():
            if not published or all((env, name) in self.published for name in pair):
                score, baseline = (self._get_scores(env, name, published).mean() for name in pair)
                improvements[env] = scores.compute_improvement(score, baseline, *scale)
        return improvements

    def _get_scores(self, env: str, variant: str, published: bool) -> np.ndarray:
        return (
            np.array([self.published[env, variant]])
            if published
            else self.get_imputed_scores(env, variant)
        )

    def compute_curve(
        self, env: str, variant: str, points: int
    ) -> tuple[np.ndarray, Estimate] | None:
        """The mean training return of the finished seeds, over the steps that all have scored."""
        curves = [np.array(r.curve).T for r in self.results[env, variant] if r.curve]
        if not curves:
            return None
        steps = np.linspace(max(c[0, 0] for c in curves), min(c[0, -1] for c in curves), points)
        returns = np.stack([np.interp(steps, *curve) for curve in curves], axis=-1)
        return steps, statistics.compute_estimate(statistics.compute_mean, [returns])
