"""Atari games with the papers' preprocessing."""

from dataclasses import asdict, dataclass
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import AtariPreprocessing

from keras_duel.config.settings import Config

FRAME_SKIP = 4
FRAME = gym.spaces.Box(0, 255, (84, 84), np.uint8)
_SUPPORTED_ENV_KWARGS = {
    "full_action_space",
    "max_num_frames_per_episode",
    "repeat_action_probability",
}


def is_atari_spec(spec: EnvSpec, env_kwargs: dict[str, Any]) -> bool:
    """Whether the id is a game with screen observations; RAM is an ordinary vector."""
    is_screen = (spec.kwargs | env_kwargs).get("obs_type") != "ram"
    return spec.entry_point == "ale_py.env:AtariEnv" and is_screen


@dataclass(frozen=True)
class AtariGame:
    """A game and the rules that its scores depend on."""

    game: str
    repeat_action_probability: float
    full_action_space: bool
    max_num_frames_per_episode: int
    noop_max: int

    @classmethod
    def from_spec(cls, spec: EnvSpec, config: Config) -> AtariGame:
        if unsupported := config.env_kwargs.keys() - _SUPPORTED_ENV_KWARGS:
            raise ValueError(
                f"env_kwargs for an Atari id may contain {sorted(_SUPPORTED_ENV_KWARGS)}. "
                f"Received: {sorted(unsupported)}. For other options, pass a function that makes "
                "the environment."
            )
        options: dict[str, Any] = {
            k: (spec.kwargs | config.env_kwargs)[k] for k in _SUPPORTED_ENV_KWARGS
        }
        if (sticky_probability := config.sticky_actions) is not None:
            if (
                config.env_kwargs.get("repeat_action_probability", sticky_probability)
                != sticky_probability
            ):
                raise ValueError(
                    f"sticky_actions={sticky_probability} contradicts repeat_action_probability in "
                    "env_kwargs. Set sticky_actions alone."
                )
            options["repeat_action_probability"] = sticky_probability
        return cls(spec.kwargs["game"], noop_max=config.noop_max, **options)

    def get_protocol(self) -> dict[str, Any]:
        return asdict(self) | {"frame_skip": FRAME_SKIP, "score": "raw, whole game"}

    def create_emulators(self, size: int, mode: AutoresetMode) -> AtariVectorEnv:
        """The C++ emulator pool. Stacking, clipping and lost lives are left to the agent."""
        return AtariVectorEnv(
            **asdict(self),
            num_envs=size,
            frameskip=FRAME_SKIP,
            stack_num=1,
            autoreset_mode=mode,
            reward_clipping=False,
            use_fire_reset=False,
        )

    def create_vector_env(self, size: int) -> VectorEnv:
        return _SqueezeStackAxis(self.create_emulators(size, AutoresetMode.SAME_STEP))

    def create_single_env(self, **kwargs: Any) -> gym.Env:
        """Returns one game with the same observations. Unlike the pool, it can render."""
        options = asdict(self)
        noop_max = options.pop("noop_max")
        env = ale_py.AtariEnv(**options | {"frameskip": 1} | kwargs)
        # The wrapper needs NOOP as action 0, which a few games' minimal action sets lack.
        noop_max *= env.get_action_meanings()[0] == "NOOP"
        return AtariPreprocessing(env, noop_max=noop_max, frame_skip=FRAME_SKIP)


class _SqueezeStackAxis(gym.vector.VectorWrapper):
    """Removes the pool's stack axis of length one."""

    def __init__(self, env: AtariVectorEnv) -> None:
        super().__init__(env)
        self.single_observation_space = FRAME

    def reset(self, **kwargs: Any) -> Any:
        stacks, info = self.env.reset(**kwargs)
        return stacks[:, 0], info

    def step(self, actions: Any) -> Any:
        stacks, *outcome, info = self.env.step(actions)
        if "final_obs" in info:
            info["final_obs"] = info["final_obs"][:, 0]
        return stacks[:, 0], *outcome, info
