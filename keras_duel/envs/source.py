"""Provides environments from what the user passed: an id, a factory, an instance or a vector.

A score is always of the user's own environment. Environments are made from the id or the factory;
an instance is borrowed, and never copied.
"""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation

from keras_duel.config.settings import Config
from keras_duel.envs.atari import AtariGame, is_atari_spec
from keras_duel.envs.atari_pool import AtariEvaluationPool
from keras_duel.envs.fingerprint import compute_fingerprint
from keras_duel.envs.pool import EnvPool
from keras_duel.envs.sequential_pool import SequentialEnvPool, get_mask_method
from keras_duel.envs.validation import Env, validate_env, validate_result
from keras_duel.envs.vector_pool import VectorEnvPool, get_vector_mask_method
from keras_duel.envs.workers.pool import WorkerEnvPool
from keras_duel.envs.workers.supervisor import Supervisor
from keras_duel.specs.environment import EnvDescription, EnvironmentSpec
from keras_duel.specs.observations import MASK_KEY

type EnvLike = str | Env | Callable[..., Env]

_MIN_EVALUATION_ENVS = 16


class EnvSource:
    """The user's environment, and the means to make more of it where that is possible.

    Attributes:
        spec: The registry entry, for an id.
        first_env: One environment, created immediately so that its spaces are known.
        default_stacking: The frame count when `frame_stack` is None, and whether a stack is
            padded with zeros.
        size: The number of environments, if the source determines it.
        is_atari_screen: The observations are an Atari game's screens, however it was made.
        is_instance: Evaluation has to borrow the environment that training uses.
    """

    def __init__(self, env: EnvLike, config: Config) -> None:
        self.spec = resolve_env_id(env) if isinstance(env, str) else None
        self._factory: Any = env if callable(env) and not isinstance(env, Env) else None
        self._owned_envs: list[Env] = []
        self._emulators: list[VectorEnv] = []
        self._training_pool: EnvPool | None = None
        self._supervisor: Supervisor | None = None
        self._probe_seed: int | None = None
        self.is_atari = self.spec is not None and is_atari_spec(self.spec, config.env_kwargs)
        self.default_stacking = (4, True) if self.is_atari else (1, False)
        self.configure(config)
        self.is_instance = self._factory is None
        self.first_env = self._prepare_env(env) if self.is_instance else self._create_owned_env()
        self._fingerprint = None if self.spec else compute_fingerprint(self.first_env)
        base = getattr(self.first_env.unwrapped, "envs", [self.first_env])[0].unwrapped
        is_emulated = type(base).__module__.startswith("ale_py.")
        self.is_atari_screen = is_emulated and len(self.spaces[0].shape or ()) > 1
        self.size = 1 if self.is_instance else None
        if isinstance(self.first_env, VectorEnv):
            self.size = self.first_env.num_envs

    def configure(self, config: Config) -> None:
        """Applies the settings that determine how an id is made."""
        self._config = config
        if (spec := self.spec) and self.is_atari:
            self.game = AtariGame.from_spec(spec, config)
            self._factory = self.game.create_single_env
        elif spec:
            self._factory = lambda **kwargs: gym.make(spec.id, **config.env_kwargs | kwargs)

    def _create_owned_env(self) -> Env:
        self._owned_envs.append(self._prepare_env(self._factory()))
        return self._owned_envs[-1]

    def _prepare_env(self, env: Any) -> Env:
        """Removes an outermost frame stack, so that the replay buffer stores each frame once."""
        if not isinstance(env, FrameStackObservation) or env.padding_type not in ("zero", "reset"):
            return validate_env(env)
        if env.stack_size == 1 or self._config.frame_stack not in (None, env.stack_size):
            return env
        self.default_stacking = env.stack_size, env.padding_type == "zero"
        return validate_env(env.env)

    @property
    def spaces(self) -> tuple[gym.Space, gym.Space]:
        if isinstance(self.first_env, VectorEnv):
            return self.first_env.single_observation_space, self.first_env.single_action_space
        return self.first_env.observation_space, self.first_env.action_space

    def find_time_limit(self) -> int:
        """Returns the longest time limit that the environment declares, or 0."""
        envs = [self.first_env, *getattr(self.first_env.unwrapped, "envs", ())[:1]]
        limits = [getattr(env.spec, "max_episode_steps", None) for env in envs]
        limits.append(getattr(self.first_env.unwrapped, "max_episode_steps", None))
        return max((limit for limit in limits if isinstance(limit, int)), default=0)

    def shares_env_with(self, other: EnvSource) -> bool:
        return not self._find_base_env_ids().isdisjoint(other._find_base_env_ids())

    def _find_base_env_ids(self) -> set[int]:
        bases = [env.unwrapped for env in (self.first_env, *self._owned_envs)]
        members = [
            x.unwrapped for base in bases if isinstance(base, SyncVectorEnv) for x in base.envs
        ]
        return set(map(id, bases + members))

    def truncate_training_episodes(self) -> None:
        """Is called before other code steps the training environments."""
        if self._training_pool:
            self._training_pool.needs_reset = True

    def get_protocol(self) -> dict[str, Any]:
        """Returns what a reader needs in order to compare scores."""
        if self.spec is None:
            return {}
        kwargs = {"env_kwargs": self._config.env_kwargs}
        return {"env": self.spec.id} | (self.game.get_protocol() if self.is_atari else kwargs)

    def describe(self) -> EnvDescription:
        get_meanings = getattr(self.first_env.unwrapped, "get_action_meanings", None)
        return EnvDescription(
            id=self.spec.id if self.spec else None,
            atari=self.is_atari,
            protocol=self.get_protocol(),
            action_meanings=list(map(str, get_meanings())) if get_meanings else None,
            fingerprint=self._fingerprint,
        )

    def detect_masks(self, seed: int) -> bool:
        """Resets the environment to find out whether it has masks."""
        env, self._probe_seed = self.first_env, seed
        _, info = validate_result(env.reset(seed=seed), "reset", 2)
        method = get_vector_mask_method(env) if isinstance(env, VectorEnv) else get_mask_method(env)
        return MASK_KEY in info or method is not None

    def create_training_pool(self, env_spec: EnvironmentSpec) -> EnvPool:
        size, track_lives = self._config.num_envs, self._config.terminal_on_life_loss
        if self._config.num_workers:
            return self._create_worker_pool(env_spec, size, is_evaluation=False)
        if self.is_atari:
            self._owned_envs.append(vector_env := self.game.create_vector_env(size))
            return VectorEnvPool(vector_env, env_spec, track_lives, runs_user_code=False)
        envs = [
            self.first_env,
            *(self._create_owned_env() for _ in range(0 if self.size else size - 1)),
        ]
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError(
                "A factory must make a new environment at each call, and this one returned the "
                "same twice. Pass the environment itself."
            )
        self._training_pool = _create_pool(envs, env_spec)
        return self._training_pool

    @contextlib.contextmanager
    def open_evaluation_pool(self, env_spec: EnvironmentSpec, episodes: int) -> Iterator[EnvPool]:
        """Yields new environments, or else the user's instance."""
        # A factory may be costly, so it makes no more environments than for training.
        size = min(episodes, max(self._config.num_envs, _MIN_EVALUATION_ENVS if self.spec else 1))
        if self._config.num_workers and self.size is None:
            with contextlib.closing(self._create_worker_pool(env_spec, size, True)) as pool:
                yield pool
            return
        if self.is_atari:
            # Emulators are slow to create, so they are reused; but not after an exception, which
            # may leave a `send` without its `recv`.
            emulators, self._emulators = self._emulators, []
            for _ in range(size - len(emulators)):
                emulators.append(self.game.create_emulators(1, AutoresetMode.NEXT_STEP))
            yield AtariEvaluationPool(
                emulators[:size], env_spec, self._config.terminal_on_life_loss
            )
            self._emulators = emulators
            return
        size = 1 if self.size else size
        with contextlib.ExitStack() as stack:
            envs: list[Env] = []
            while len(envs) < size and not self.is_instance:
                env = self._prepare_env(self._factory())
                self.is_instance = id(env.unwrapped) in self._find_base_env_ids()
                if not self.is_instance:
                    envs.append(stack.enter_context(contextlib.closing(env)))
            if self.is_instance:
                self.truncate_training_episodes()
            yield _create_pool([self.first_env] if self.is_instance else envs, env_spec)

    def _create_worker_pool(
        self, env_spec: EnvironmentSpec, size: int, is_evaluation: bool
    ) -> WorkerEnvPool:
        config, env = self._config, self.spec or self._factory
        if self.spec and str(env.entry_point).startswith("__main__:"):
            env = dataclasses.replace(env, entry_point=load_env_creator(str(env.entry_point)))
        probe_seed = None if is_evaluation else self._probe_seed
        factory = functools.partial(
            _open_pool_in_worker, env, config, env_spec, is_evaluation, probe_seed
        )
        self._supervisor = self._supervisor or Supervisor(config.ray_address)
        name = "evaluation" if is_evaluation else "training"
        return WorkerEnvPool(self._supervisor, name, factory, env_spec, size, config.num_workers)

    def create_env(self, env_spec: EnvironmentSpec, **kwargs: Any) -> gym.Env:
        """Implements `Agent.make_env`."""
        env: Any = self._prepare_env(self._factory(**kwargs)) if self._factory else self.first_env
        if isinstance(env, SyncVectorEnv | AsyncVectorEnv):
            with contextlib.closing(env) if self._factory else contextlib.nullcontext():
                env = env.env_fns[0]()
        if not isinstance(env, gym.Env) or (kwargs and self._factory is None):
            raise ValueError(
                f"Cannot make a new environment{f' with {kwargs}' if kwargs else ''} from "
                f"{self.first_env}. Pass the agent an id, or a function that makes one environment."
            )
        if id(env.unwrapped) in self._find_base_env_ids():
            env = _BorrowedEnv(env, self.truncate_training_episodes)
        if (frame_count := env_spec.observations.frame_stack) == 1:
            return env
        padding = "zero" if env_spec.zero_padding else "reset"
        return FrameStackObservation(env, frame_count, padding_type=padding)

    def close(self) -> None:
        """Closes the environments created here; the user's own stay open."""
        if self._supervisor:
            self._supervisor.close()
        self._emulators, self._training_pool, self._supervisor = [], None, None
        while self._owned_envs:
            self._owned_envs.pop().close()


@contextlib.contextmanager
def _open_pool_in_worker(
    env: Any,
    config: Config,
    env_spec: EnvironmentSpec,
    is_evaluation: bool,
    probe_seed: int | None,
    env_indices: list[int],
) -> Iterator[EnvPool]:
    """Makes environments just as the agent's own process would. `env` is a spec or a factory."""
    if isinstance(env, EnvSpec):
        gym.registry[env.id], env = env, env.id
    config = config.replace(num_envs=len(env_indices), num_workers=0)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(EnvSource(env, config)))
        if probe_seed is not None and env_indices[0] == 0:
            source.detect_masks(probe_seed)  # An environment may count its resets.
        if is_evaluation and source.is_atari:
            pool = stack.enter_context(source.open_evaluation_pool(env_spec, len(env_indices)))
        else:
            pool = source.create_training_pool(env_spec)
        pool.env_labels = env_indices
        yield pool


class _BorrowedEnv(gym.Wrapper):
    """The training environment itself. Using it truncates training's episode."""

    def __init__(self, env: gym.Env, on_use: Callable[[], None]) -> None:
        super().__init__(env)
        self._on_use = on_use

    def reset(self, **kwargs: Any) -> Any:
        self._on_use()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        self._on_use()
        return self.env.step(action)

    def close(self) -> None:
        """Leaves the environment open for training."""


def create_saved_source(env_id: str | None, config: Config) -> EnvSource:
    """Makes the environment that a file names, if this process has registered it."""
    if env_id is None:
        raise ValueError(
            "This policy has no environment that can be made from an id. Pass one: env= in Python, "
            "--env on the command line. An agent made from spaces learns by observe() and update()."
        )
    if ":" in env_id or env_id not in gym.registry:
        raise ValueError(
            f"The environment {env_id!r} is not registered, and a saved file may not import code. "
            'Import its module first, or pass "module:Name-v0" as env= or --env.'
        )
    return EnvSource(env_id, config)


def create_override_source(env: EnvLike, saved_id: str | None, config: Config) -> EnvSource:
    """Makes an environment for an existing policy. `env_kwargs` apply to the saved id only."""
    is_saved_id = isinstance(env, str) and resolve_env_id(env).id == saved_id
    return EnvSource(env, config if is_saved_id else config.replace(env_kwargs={}))


def resolve_env_id(env_id: str) -> EnvSpec:
    """Imports the module of `module:Name`, and takes the newest version if none is named."""
    module, _, full_name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    try:
        namespace, name, version = parse_env_id(full_name)
        if version is None and full_name not in gym.registry:
            full_name = get_env_id(namespace, name, find_highest_version(namespace, name))
        return gym.spec(full_name)
    except gym.error.Error as error:
        raise ValueError(
            f"Cannot make the environment {env_id!r}: {error} For your own, import the module "
            'that registers it, or write "module:Name-v0".'
        ) from None


def _create_pool(envs: list[Any], env_spec: EnvironmentSpec) -> EnvPool:
    if isinstance(envs[0], VectorEnv):
        return VectorEnvPool(envs[0], env_spec)
    return SequentialEnvPool(envs, env_spec)
