"""A command-line flag for each field of `Config`."""

import dataclasses
import json
import sys
from typing import Annotated, Any

import tyro

from keras_duel.config.settings import Config


def _create_flag_field(
    name: str, annotation: Any, default: Any, description: str | None
) -> tuple[Any, ...]:
    if name == "env_kwargs":
        annotation, default, description = str, "{}", f"{description} As a JSON object."
    return name, Annotated[annotation, tyro.conf.arg(help=description)], default


Settings: Any = dataclasses.make_dataclass(
    "Settings",
    [
        _create_flag_field(name, f.annotation, f.default, f.description)
        for name, f in Config.model_fields.items()
    ],
    frozen=True,
    namespace={"__doc__": 'The defaults shown are the "vector" preset\'s.'},
)
DEFAULT_SETTINGS = Settings()


def extract_explicit_settings(settings: Any) -> dict[str, Any]:
    """Returns the flags on the command line, which override the preset even at their defaults."""
    flags = {argument.partition("=")[0].replace("_", "-") for argument in sys.argv[1:]}
    explicit = {
        name: value
        for name, value in dataclasses.asdict(settings).items()
        if flags & {prefix + name.replace("_", "-") for prefix in ("--", "--no-")}
    }
    if "env_kwargs" in explicit:
        explicit["env_kwargs"] = parse_env_kwargs(explicit["env_kwargs"])
    return explicit


@dataclasses.dataclass(frozen=True)
class Columns:
    """For a file of logs. Unless they are named, columns such as terminated, truncated,
    episode_id and timestamp are found by those names."""

    observation_columns: tuple[str, ...] | None = None
    """What was known at each decision: numbers, or text categories."""
    action_column: str | None = None
    """What was decided."""
    reward_column: str | None = None
    """The reward that followed."""
    terminated_column: str | None = None
    """Whether nothing follows the row."""
    truncated_column: str | None = None
    """Whether the episode's record stops at the row, though it could have gone on."""
    episode_id_column: str | None = None
    """The history that the row belongs to."""
    timestamp_column: str | None = None
    """Orders an episode's rows."""
    next_observation_columns: tuple[str, ...] | None = None
    """The state that followed; without it, the episode's next row."""
    action_mask_columns: dict[str, str] | None = None
    """Pairs of an action and the column that says whether it was allowed."""


NO_COLUMNS = Columns()


def parse_env_kwargs(text: str) -> dict[str, Any]:
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError(
            "--env-kwargs must be a JSON object, such as '{\"is_slippery\": false}'. "
            f"Received: {text}"
        ) from None
