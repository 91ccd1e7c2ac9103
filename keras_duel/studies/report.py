"""Writes a study's CSV and its Markdown report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keras_duel.runs import tables
from keras_duel.studies import plots, scores, statistics
from keras_duel.studies.comparison import Comparison
from keras_duel.studies.plan import RunSpec
from keras_duel.studies.results import RunResult
from keras_duel.studies.spec import StudySpec

REPORT_FILES = _REPORT, _SCORES, _CURVES, _IMPROVEMENTS = (
    "report.md",
    "scores.csv",
    "curves.png",
    "improvements.png",
)
_COLUMNS = (
    *("env", "variant", "seed", "status", "score", "human_normalized", "published"),
    *("predicted_value", "discounted_return", "steps", "seconds", "resumed_from"),
)


@dataclass(frozen=True)
class StudyReport:
    """The result of `run_study`.

    Attributes:
        path: The Markdown report.
        results: One `RunResult` for each run.
        text: The report's tables, which `str()` also returns.
    """

    path: Path
    results: list[RunResult] = field(repr=False)
    text: str = field(repr=False)

    @property
    def failed(self) -> list[RunResult]:
        return [result for result in self.results if result.status != "finished"]

    def __str__(self) -> str:
        return f"{self.text}\n\nThe report is {self.path}"


def write_report(
    spec: StudySpec, runs: Sequence[RunSpec], results: list[RunResult], output_directory: Path
) -> StudyReport:
    comparison = Comparison(spec, runs, results)
    rows = [
        _create_csv_row(comparison, result)
        for cell in comparison.results.values()
        for result in cell
    ]
    tables.append_rows(output_directory / _SCORES, [_COLUMNS, *rows], "w")
    plots.draw_curves(comparison, output_directory / _CURVES)
    image_links = [f"![Learning curves]({_CURVES})"]
    sections = [_format_final_scores(comparison, spec)]
    if comparison.scales:
        sections.append(_format_aggregates(comparison))
    if comparison.scales and len(comparison.variants) > 1:
        plots.draw_improvements(comparison, output_directory / _IMPROVEMENTS)
        image_links.append(f"![Improvement over the baseline]({_IMPROVEMENTS})")
    if failures := [_format_failure(result) for result in results if result.error]:
        sections.append("## Failed runs\n\n" + "\n".join(failures))
    page = "\n\n".join(["# Study", *sections, "## Plots", *image_links])
    (output_directory / _REPORT).write_text(page + "\n", encoding="utf-8")
    return StudyReport(output_directory / _REPORT, results, "\n\n".join(sections))


def _create_csv_row(comparison: Comparison, result: RunResult) -> list[object]:
    scale, score = comparison.scales.get(result.env), result.score
    return [
        *(result.env, result.variant, result.seed, result.status, score),
        scores.compute_human_normalized(score, *scale) if scale and score is not None else None,
        comparison.published.get((result.env, result.variant)),
        *(result.evaluation.get(name) for name in ("predicted_value", "discounted_return")),
        *(result.identity["total_steps"], round(result.seconds, 1), result.resumed_from),
    ]


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _format_final_scores(comparison: Comparison, spec: StudySpec) -> str:
    def format_cell(env: str, variant: str) -> str:
        finished, parts = comparison.get_finished_scores(env, variant), []
        if len(finished):
            parts.append(str(statistics.compute_estimate(statistics.compute_mean, [finished])))
        if failed := len(spec.seeds) - len(finished):
            parts.append(f"**{failed} of {len(spec.seeds)} failed**")
        if (env, variant) in comparison.published:
            parts.append(f"published {comparison.published[env, variant]:,}")
        return "; ".join(parts)

    rows = [[env, *(format_cell(env, v) for v in comparison.variants)] for env in comparison.envs]
    text = (
        f"The final policy over {spec.episodes} episodes: the mean of the seeds that finished, "
        f"out of {len(spec.seeds)}, with a 95% bootstrap interval."
    )
    if comparison.published:
        text += (
            "\nPublished scores are those of the agent with the same switches in Wang et al. 2016, "
            "after 200M frames, from no-op starts and without sticky actions."
        )
    return f"## Scores\n\n{text}\n\n{_format_table(['Environment', *comparison.variants], rows)}"


def _format_aggregates(comparison: Comparison) -> str:
    rows = [
        [variant + ", published" * published, *map(str, estimates.values())]
        for variant in comparison.variants
        for published in (False, True)
        if (estimates := comparison.compute_aggregates(variant, published))
    ]
    text = (
        f"In percent, over {len(comparison.scales)} of the {len(comparison.envs)} environments, "
        "with 95% stratified bootstrap intervals. A failed run counts as random play."
    )
    table = _format_table(["Variant", *statistics.AGGREGATES], rows)
    return f"## Human-normalised scores\n\n{text}\n\n{table}"


def _format_failure(result: RunResult) -> str:
    # One line of code, so that nothing in a message is interpreted as Markdown or HTML.
    message = re.sub(r"[\s`]+", " ", f"{result.error:.600}")
    return f"- {result.env}, {result.variant}, seed {result.seed}, {result.status}: `{message}`"
