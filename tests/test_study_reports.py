"""A study's file, scores and report, without Ray."""

import numpy as np
import pytest

from keras_duel import run_study
from keras_duel.studies import scores, statistics
from keras_duel.studies.comparison import Comparison
from keras_duel.studies.plan import plan_runs
from keras_duel.studies.report import write_report
from keras_duel.studies.results import RunResult
from keras_duel.studies.spec import read_spec
from tests.support import ROOT

GAMES = scores.load_published_scores()


@pytest.mark.parametrize(
    ("agent", "mean", "median"),
    [
        ("dqn", 227.9, 79.1),
        ("ddqn", 307.3, 117.8),
        ("duel", 373.1, 151.5),
        ("prior", 434.6, 123.7),
        ("prior_duel", 591.9, 172.1),
    ],
)
def test_aggregates_reproduce_published_table(agent, mean, median):
    tasks = [
        scores.compute_human_normalized(np.array([game[agent]]), game["random"], game["human"])
        for game in GAMES.values()
    ]
    assert len(tasks) == 57
    assert statistics.compute_mean(*tasks) == pytest.approx(mean, abs=0.6)
    assert statistics.compute_median(*tasks) == pytest.approx(median, abs=0.6)


@pytest.mark.parametrize(
    ("name", "expected"), [("atlantis", 296.67), ("tennis", 180.0), ("breakout", -17.56)]
)
def test_improvements_reproduce_published_values(name, expected):
    game = GAMES[name]
    actual = scores.compute_improvement(game["duel"], game["ddqn"], game["random"], game["human"])
    assert actual == pytest.approx(expected, abs=0.01)


def test_aggregates_match_hand_computation():
    tasks = np.array([[0, 1, 2, 97], [3, 4, 5, 8], [6, 7, 9, 10]])
    assert statistics.compute_mean(*tasks) == pytest.approx((25 + 5 + 8) / 3)
    assert statistics.compute_median(*tasks) == 8
    assert statistics.compute_interquartile_mean(*tasks) == (3 + 4 + 5 + 6 + 7 + 8) / 6


def test_intervals_resample_seeds_not_tasks():
    assert statistics.compute_estimate(
        statistics.compute_mean, [np.zeros(5), np.full(5, 100.0)]
    ) == (50, 50, 50)
    seeds = np.random.default_rng(0).normal(size=400)
    _, low, high = statistics.compute_estimate(statistics.compute_mean, [seeds])
    assert high - low == pytest.approx(2 * 1.96 * seeds.std() / 20, rel=0.1)


def test_atari_report_includes_published_scores_and_failures(tmp_path):
    variants = {"double": {"dueling": False}, "dueling": {}}
    variants = {name: settings | {"prioritized": False} for name, settings in variants.items()}
    spec = read_spec({"envs": ["ALE/Breakout-v5"], "seeds": [1, 2], "variants": variants})
    runs = plan_runs(spec)
    results = [
        RunResult.from_run(run, status="finished", score=30.5, curve=[(1, 0), (9, 5)])
        for run in runs[:3]
    ] + [RunResult.from_run(runs[3], status="diverged", error="The loss is nan.")]
    comparison = Comparison(spec, runs, results)
    assert comparison.compute_improvements("dueling") == {"Breakout-v5": pytest.approx(-50)}
    published = comparison.compute_improvements("dueling", published=True)
    assert published == {"Breakout-v5": pytest.approx(-17.56, abs=0.01)}
    text = write_report(spec, runs, results, tmp_path).path.read_text()
    assert "30.5; **1 of 2 failed**; published 345.3" in text
    assert "| dueling | 50.0 (0.0 to 100.0) |" in text and "dueling, seed 2, diverged" in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": [1]}, "no key 'seed'. The keys there are envs, seeds"),
        ({"seeds": 3}, "seeds: .*list. Received: 3"),
        ({"seeds": [1, 1]}, "seeds has 1 twice"),
        ({"seeds": list(range(20_001))}, "may have 20,000 runs"),
        ({"variants": {"a": {}, "A": {}}}, "variants has a twice"),
        ({"variants": {"../up": {}}}, "should match pattern"),
        ({"variants": {"=SUM(1)": {}}}, "should match pattern"),
        ({"variants": {"a": {"lr": 1}}}, "a on CartPole-v1: .*Did you mean 'learning_rate'"),
        ({"variants": {"a": {"priority_alpha": 1}}}, "would have no effect"),
        ({"settings": {"seed": 1}}, "use seeds"),
        ({"baseline": "dqn"}, "baseline must be one of"),
        ({"envs": ["Nowhere-v0"]}, "Cannot make the environment"),
        ({"envs": ["Pendulum-v1"]}, "iscrete"),
        ({"envs": [{"id": "CartPole-v1", "human": 1}]}, "both random and human"),
    ],
)
def test_invalid_study_is_rejected_before_writing(change, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        run_study({"envs": ["CartPole-v1"], "seeds": [1]} | change, tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_foreign_report_is_not_overwritten(tmp_path):
    (tmp_path / "report.md").write_text("Mine.")
    with pytest.raises(FileExistsError, match="no study"):
        run_study({"envs": ["CartPole-v1"], "seeds": [1]}, tmp_path)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/studies/*.toml")), ids=lambda p: p.name)
def test_shipped_studies_are_valid(path):
    spec = read_spec(path)
    runs = plan_runs(spec.model_copy(update={"envs": spec.envs[:3]}))
    assert len({run.path for run in runs}) == len(runs) >= 9
