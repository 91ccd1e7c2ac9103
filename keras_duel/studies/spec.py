"""The schema of a study file."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from keras_duel.config.toml_files import read_toml

MAX_RUNS = 20_000
# Names become directories, CSV cells and Markdown, so they exclude the special characters of each.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}$")]
EnvId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:/-]{0,199}$")]


class _StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class StudyEnv(_StrictModel):
    """An environment. With `random` and `human` scores it joins the normalised aggregates."""

    id: EnvId
    name: Name
    settings: dict[str, Any] = {}
    random: float | None = None
    human: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_default_name(cls, value: Any) -> Any:
        table = {"id": value} if isinstance(value, str) else value
        if isinstance(table, dict) and isinstance(table.get("id"), str):
            return {"name": re.split("[:/]", table["id"])[-1]} | table
        return table

    @model_validator(mode="after")
    def _validate_reference_scores(self) -> Self:
        scale = [score for score in (self.random, self.human) if score is not None]
        if scale and not scale[0] < scale[-1]:
            raise ValueError("give both random and human, with human the larger, or neither")
        return self


class Resources(_StrictModel):
    """What Ray reserves for each run. Without `memory_gib`, it is the replay's size and 1 more."""

    cpus: Annotated[int, Field(ge=1)] = 1
    gpus: Annotated[float, Field(ge=0)] = 0
    memory_gib: Annotated[float, Field(gt=0)] | None = None


class StudySpec(_StrictModel):
    """Settings apply in the order: preset, `settings`, the environment's, the variant's."""

    envs: Annotated[list[StudyEnv], Field(min_length=1)]
    seeds: Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(min_length=1)]
    variants: Annotated[dict[Name, dict[str, Any]], Field(min_length=1)] = {"default": {}}
    settings: dict[str, Any] = {}
    baseline: str | None = None
    episodes: Annotated[int, Field(ge=1)] = 100
    keep_replay: bool = False
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        names = [env.name for env in self.envs]
        for kind, values in ("envs", names), ("variants", self.variants), ("seeds", self.seeds):
            # Some file systems ignore case.
            ((value, count),) = Counter(str(x).lower() for x in values).most_common(1)
            if count > 1:
                raise ValueError(f"{kind} has {value} twice; remove or rename one")
        if self.baseline not in (None, *self.variants):
            raise ValueError(
                f"baseline must be one of {list(self.variants)}, not {self.baseline!r}"
            )
        if (runs := len(self.envs) * len(self.variants) * len(self.seeds)) > MAX_RUNS:
            raise ValueError(f"a study may have {MAX_RUNS:,} runs, and this has {runs:,}; split it")
        tables = self.settings, *self.variants.values(), *(env.settings for env in self.envs)
        if any("seed" in table for table in tables):
            raise ValueError("seed would have no effect among the settings; use seeds")
        return self


def read_spec(spec: str | os.PathLike[str] | Mapping[str, Any]) -> StudySpec:
    """Takes a TOML file, or the same content as a dict."""
    content, origin = (spec, "The study") if isinstance(spec, Mapping) else (read_toml(spec), spec)
    try:
        return StudySpec.model_validate(content)
    except ValidationError as error:
        raise ValueError(
            "\n".join(f"{origin}: {_format_validation_error(x)}" for x in error.errors())
        ) from None


def _format_validation_error(error: Any) -> str:
    location, message = ".".join(map(str, error["loc"])), error["msg"]
    if error["type"] == "extra_forbidden":
        tables: dict[str, type[_StrictModel]] = {"envs": StudyEnv, "resources": Resources}
        table = tables.get(error["loc"][0], StudySpec)
        return f"there is no key {location!r}. The keys there are {', '.join(table.model_fields)}."
    if error["type"] in ("value_error", "missing"):
        return f"{location}{': ' * bool(location)}{message.removeprefix('Value error, ')}."
    return f"{location}: {message}. Received: {error['input']!r:.200}."
