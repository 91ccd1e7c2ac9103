"""The outcome of one run, and its file."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from keras_duel.studies.plan import RunSpec
from keras_duel.utils.files import write_json

FORMAT = 1


class RunResult(BaseModel, frozen=True):
    """The outcome that a worker returns.

    Attributes:
        status: A `"diverged"` run would diverge again. A `"crashed"` one is retried next time.
        score: The final evaluation's mean; None for a failed run.
        evaluation: All of that evaluation, with its protocol.
        curve: Steps and the mean training return there.
        resumed_from: The step of the checkpoint that the last attempt began at.
        seconds: The last attempt's training time.
    """

    format: int = FORMAT
    env: str
    variant: str
    seed: int
    identity: dict[str, Any]
    status: Literal["finished", "diverged", "crashed"]
    error: str | None = None
    score: float | None = None
    evaluation: dict[str, Any] = {}
    curve: list[tuple[int, float]] = []
    resumed_from: int = 0
    seconds: float = 0.0

    @classmethod
    def from_run(cls, run: RunSpec, **outcome: Any) -> RunResult:
        names: dict[str, Any] = {"env": run.env.name, "variant": run.variant, "seed": run.seed}
        return cls(**names, identity=run.get_identity(), **outcome)


def save_result(result: RunResult, run: RunSpec, output_directory: Path) -> None:
    (path := _get_result_path(run, output_directory)).parent.mkdir(parents=True, exist_ok=True)
    write_json(path, result.model_dump())


def load_result(run: RunSpec, output_directory: Path) -> RunResult | None:
    """Returns the run's result, if it needs no other attempt."""
    if not (path := _get_result_path(run, output_directory)).exists():
        return None
    try:
        result = RunResult.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ValueError(
            f"{path} is damaged. Restore it, or delete it to redo that run."
        ) from error
    if result.format > FORMAT:
        raise ValueError(f"{path} has format {result.format}. Upgrade keras_duel to read it.")
    if result.status == "crashed":
        return None
    # Neither a setting added since the result was stored nor a default changed since is a
    # difference.
    is_outdated = run.get_identity().keys() - result.identity.keys()
    differences = [
        f"{name} is {result.identity[name]!r} there and {value!r} here"
        for name, value in run.get_identity().items()
        if result.identity.get(name, value) != value
        and not (is_outdated and name in run.default_settings)
    ]
    if differences:
        raise ValueError(
            f"{path} contains a run with other settings: {'; '.join(differences)}. Use the same "
            "ones, give the variant a new name, or choose a new directory."
        )
    return result


def _get_result_path(run: RunSpec, output_directory: Path) -> Path:
    return output_directory / "results" / run.path.with_suffix(".json")
