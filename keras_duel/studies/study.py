"""Executes the unfinished runs of a study, and writes its report."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from keras_duel.studies import cluster, results
from keras_duel.studies.plan import plan_runs
from keras_duel.studies.report import REPORT_FILES, StudyReport, write_report
from keras_duel.studies.spec import read_spec
from keras_duel.utils.files import acquire_lock, parse_path
from keras_duel.utils.formatting import format_number
from keras_duel.utils.imports import import_optional


def run_study(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    out_dir: str | os.PathLike[str],
    *,
    address: str | None = None,
    verbose: bool = True,
) -> StudyReport:
    """Trains environments x variants x seeds as Ray tasks, and writes a report.

    Called again, it skips the finished runs and resumes the others.

    Args:
        spec: A TOML file, or the same content as a dict.
        out_dir: The directory for the results and the report.
        address: A Ray cluster. None uses the Ray that this process is connected to, or else
            starts one on this machine, on loopback only.
        verbose: Print a line as each run ends.

    Example:
        variants = {"dqn": {"double": False}, "double": {}}
        run_study({"envs": ["CartPole-v1"], "seeds": [1, 2, 3], "variants": variants}, "study")
    """
    for module in "ray", "scipy", "matplotlib":
        import_optional(module, "studies")
    study, out_dir = read_spec(spec), parse_path(out_dir).absolute()
    runs = plan_runs(study)
    existing_files = [name for name in REPORT_FILES if (out_dir / name).exists()]
    if existing_files and not any(out_dir.glob("results/*/*/seed-*.json")):
        raise FileExistsError(
            f"{out_dir} contains {existing_files[0]} but no study, and the report would overwrite "
            "it. Choose another directory."
        )
    out_dir.mkdir(parents=True, exist_ok=True)
    with acquire_lock(out_dir):
        completed = {
            run.path: result for run in runs if (result := results.load_result(run, out_dir))
        }
        if remaining := [run for run in runs if run.path not in completed]:
            if verbose:
                print(
                    f"{len(remaining):,} of {len(runs):,} runs remaining, in {out_dir}", flush=True
                )
            with contextlib.closing(
                cluster.execute_runs(remaining, study, out_dir, address)
            ) as outcomes:
                for run, result in outcomes:
                    results.save_result(result, run, out_dir)
                    completed[run.path] = result
                    if verbose:
                        outcome = result.error or format_number(result.score or 0)
                        print(f"[{len(completed)}/{len(runs)}] {run.path}: {outcome}", flush=True)
        return write_report(study, runs, [completed[run.path] for run in runs], out_dir)
