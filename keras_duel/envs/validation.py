"""Checks that an object follows Gymnasium's API."""

import inspect
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

Env = gym.Env | VectorEnv


def validate_env(env: Any) -> Env:
    if hasattr(env, "possible_agents"):
        raise TypeError(
            f"env must have a single agent. Received the PettingZoo environment {env!r:.200}. Wrap "
            "it in a gymnasium.Env that plays the other agents, or use Agent.from_spaces() with "
            "your own loop."
        )
    if not isinstance(env, Env):
        raise TypeError(
            "env must be an id, a gymnasium.Env, a gymnasium VectorEnv or a function that makes "
            f"one. Received: {env!r:.200}. One written for the old gym needs shimmy's "
            "GymV21CompatibilityV0."
        )
    for layer in env, env.unwrapped:
        try:
            inspect.signature(layer.reset).bind(seed=0)
        except TypeError:
            raise TypeError(
                f"{type(layer).__name__}.reset must accept a seed. Received reset"
                f"{inspect.signature(layer.reset)}. Define reset(self, *, seed=None, "
                "options=None), and call super().reset(seed=seed) in it."
            ) from None
    return env


def validate_result(result: Any, method: str, length: int) -> Any:
    """Rejects the return values of an environment written for the old `gym` API."""
    if isinstance(result, tuple) and len(result) == length and isinstance(result[-1], dict):
        return result
    raise ValueError(
        "Environments must follow Gymnasium's API: reset() returns (observation, info), and "
        f"step() returns (observation, reward, terminated, truncated, info). {method}() returned "
        f"{result!r:.200}. Update it, or wrap it with shimmy's GymV21CompatibilityV0."
    )
