"""Starts or joins Ray, and runs a study's runs as its tasks."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from keras_duel.studies import worker
from keras_duel.studies.plan import RunSpec
from keras_duel.studies.results import RunResult
from keras_duel.studies.spec import StudySpec
from keras_duel.utils.ray_session import open_ray_session

_MAX_RETRIES = 3
# XLA keeps some memory for each distinct graph that it has compiled.
_RUNS_PER_PROCESS = 16


def execute_runs(
    runs: Sequence[RunSpec], spec: StudySpec, output_directory: Path, address: str | None
) -> Generator[tuple[RunSpec, RunResult]]:
    """Yields each result as it arrives. A run whose worker dies is retried."""
    with open_ray_session(address) as (ray, worker_environment):
        cpus, gpus = spec.resources.cpus, spec.resources.gpus
        if address is None:
            _check_resources(
                ray, {"CPU": cpus, "GPU": gpus, "memory": max(r.memory_bytes for r in runs)}
            )
        # Ray reuses a process only for tasks with the same variables, which TensorFlow reads once.
        variables = {"TF_NUM_INTRAOP_THREADS": str(cpus), "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        task = ray.remote(
            num_cpus=cpus,
            num_gpus=gpus,
            # Ray would retry an out-of-memory kill without limit, so the retries are made here.
            max_retries=0,
            max_calls=1 if gpus else _RUNS_PER_PROCESS,
            runtime_env={"env_vars": variables | ({} if gpus else {"CUDA_VISIBLE_DEVICES": "-1"})},
        )(worker.execute_run)
        arguments = output_directory, spec.keep_replay, worker_environment
        pending: dict[Any, tuple[RunSpec, int]] = {}

        def submit(run: RunSpec, retry_count: int) -> None:
            pending[task.options(memory=run.memory_bytes).remote(run, *arguments)] = (
                run,
                retry_count,
            )

        try:
            for run in runs:
                submit(run, 0)
            while pending:
                (done,), _ = ray.wait(list(pending))
                run, retry_count = pending.pop(done)
                try:
                    yield run, ray.get(done)
                except ray.exceptions.RayError as error:
                    has_died = not isinstance(error, ray.exceptions.RayTaskError)
                    if has_died and retry_count < _MAX_RETRIES:
                        submit(run, retry_count + 1)
                        continue
                    cause = getattr(error, "cause", error)
                    message = f"{type(cause).__name__}: {cause}"
                    yield run, RunResult.from_run(run, status="crashed", error=message)
        finally:
            for reference in pending:
                ray.cancel(reference)


def _check_resources(ray: Any, requirements: dict[str, float]) -> None:
    """Ray would wait indefinitely for a machine that is large enough."""
    for name, required in requirements.items():
        if required > (available := max(node["Resources"].get(name, 0) for node in ray.nodes())):
            unit, label = (2**30, "GiB of memory") if name == "memory" else (1, f"{name}s")
            raise ValueError(
                f"A run needs {required / unit:.3g} {label}, and Ray has {available / unit:.3g} on "
                "a machine. Lower [resources] or buffer_size, or give a cluster's address."
            )
