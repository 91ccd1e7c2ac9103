"""Registers the environment ids that `import keras_duel` provides."""

import importlib
from types import ModuleType


def register_envs(gymnasium: ModuleType) -> None:
    """Registers the corridor and the Atari games. Runs once Gymnasium has been imported."""
    entry_point = "keras_duel.envs.corridor:Corridor"
    gymnasium.register("keras_duel/Corridor-v0", entry_point, max_episode_steps=500)
    importlib.import_module("ale_py")
