"""Reads settings from TOML files."""

import os
import tomllib
from pathlib import Path
from typing import Any

from keras_duel.config.settings import Config


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be UTF-8 text ({error}). Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads and validates a TOML file whose keys are `Config` fields."""
    settings = read_toml(path)
    try:
        Config(**settings)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return settings
