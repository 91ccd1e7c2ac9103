"""Expands a study into its runs, and validates all their settings before any starts."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from keras_duel.agent.config_resolution import ConfigRequest, resolve_config
from keras_duel.agent.factories import Components
from keras_duel.config.settings import EXECUTION_SETTINGS, Config
from keras_duel.envs.source import EnvSource
from keras_duel.replay.factory import estimate_replay_bytes, validate_min_buffer_size
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.studies.spec import StudyEnv, StudySpec

_PROCESS_BYTES = 1 << 30


@dataclass(frozen=True)
class RunSpec:
    """One agent to train and score.

    Attributes:
        registration: Lets a worker make an environment that only the driver has registered.
        settings: The keyword arguments of `Agent`, except the preset.
        config: The resolved settings.
        default_settings: The settings that a stored result may have another default for.
        game: ale-py's name, for an Atari game.
        memory_bytes: Memory to reserve.
    """

    env: StudyEnv
    variant: str
    seed: int
    registration: EnvSpec
    preset: str | None
    settings: dict[str, Any]
    config: Config
    default_settings: list[str]
    game: str | None
    episodes: int
    memory_bytes: int

    @property
    def path(self) -> Path:
        return Path(self.env.name, self.variant, f"seed-{self.seed}")

    def get_identity(self) -> dict[str, Any]:
        """Returns the values that a stored result of this run must match."""
        run_identity = {"id": self.registration.id, "episodes": self.episodes}
        return run_identity | self.config.model_dump(mode="json", exclude=EXECUTION_SETTINGS)


def plan_runs(spec: StudySpec) -> list[RunSpec]:
    runs = []
    for env in spec.envs:
        for variant in spec.variants:
            try:
                runs += _plan_seeds(spec, env, variant)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{variant} on {env.name}: {error}") from error
    return runs


def _plan_seeds(spec: StudySpec, env: StudyEnv, variant: str) -> list[RunSpec]:
    settings = spec.settings | env.settings | spec.variants[variant]
    preset = settings.pop("preset", None)
    request = ConfigRequest.parse(preset, settings)
    with contextlib.closing(EnvSource(env.id, request.create_config())) as source:
        config, default_names = resolve_config(request, source.spaces[0], source, Components())
        validate_min_buffer_size(
            config, env_spec := EnvironmentSpec(*source.spaces, frame_stack=config.frame_stack or 1)
        )
    assert source.spec is not None
    memory_gib = spec.resources.memory_gib
    memory_bytes = (
        int(memory_gib * 2**30)
        if memory_gib
        else estimate_replay_bytes(config, env_spec) + _PROCESS_BYTES
    )
    return [
        RunSpec(
            env=env,
            variant=variant,
            seed=seed,
            registration=source.spec,
            preset=preset,
            settings=settings | {"seed": seed},
            config=config.replace(seed=seed),
            default_settings=default_names,
            game=source.game.game if source.is_atari else None,
            episodes=spec.episodes,
            memory_bytes=memory_bytes,
        )
        for seed in spec.seeds
    ]
