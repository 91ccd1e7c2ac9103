"""`load_policy`: an export with the `act` and `q_values` of its agent."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_duel.inference.array_policy import ArrayPolicy
from keras_duel.inference.formats import load_runner, open_export
from keras_duel.inference.runner import Runner
from keras_duel.inference.signature import Signature
from keras_duel.specs.action_selection import apply_epsilon

# Up to this many elements, Python sums a vector faster than NumPy can be called.
_MAX_LIST_SIZE = 64


class ExportedPolicy:
    """An export, opened in its runtime on the CPU. Threads may share it.

    Args:
        path: As for `load_policy`.
        num_threads: As for `load_policy`.
    """

    def __init__(self, path: str | os.PathLike[str], *, num_threads: int = 1) -> None:
        if type(num_threads) is not int or num_threads < 1:
            raise ValueError(
                f"num_threads must be an int of at least 1. Received: {num_threads!r}."
            )
        export, manifest = open_export(Path(path).expanduser())
        signature, runner = manifest.create_signature(), load_runner(export, manifest, num_threads)
        self._env_spec = signature.env_spec
        self._policy = ArrayPolicy(signature, runner)
        self._try_fast_path = _create_fast_path(signature, runner)
        self._rng = np.random.default_rng(manifest.settings.seed)

    def q_values(self, obs: Any) -> np.ndarray:
        """Returns unmasked float32 Q-values: `(actions,)`, or `(batch, actions)` for a batch.

        Args:
            obs: One observation or a batch, as the agent's `make_env()` returns them.
        """
        arrays, is_single = self._env_spec.observations.parse_batch(obs)
        q_values = self._policy.compute_outputs(arrays, None)["q_values"]
        return q_values[0] if is_single else q_values

    def act(self, obs: Any, *, action_mask: Any = None, epsilon: float = 0.0) -> Any:
        """Returns a member of the action space for one observation, or an array for a batch.

        Args:
            obs: One observation or a batch, as the agent's `make_env()` returns them.
            action_mask: 1 or True for each allowed action; one mask for each observation.
            epsilon: The probability of a random allowed action instead of the greedy one.
        """
        if (
            action_mask is None
            and epsilon == 0
            and (action := self._try_fast_path(obs)) is not None
        ):
            return action
        if not 0 <= epsilon <= 1:
            raise ValueError(f"epsilon must be between 0 and 1. Received: {epsilon!r}.")
        arrays, masks, is_single = self._env_spec.parse_inputs(obs, action_mask)
        (greedy, _), actions = self._policy(arrays, masks), self._env_spec.actions
        indices = apply_epsilon(greedy, masks, actions.num_actions, epsilon, self._rng)
        return actions.get_action(indices[0]) if is_single else actions.get_action_array(indices)


def load_policy(path: str | os.PathLike[str], *, num_threads: int = 1) -> ExportedPolicy:
    """Opens an export. Only a SavedModel imports TensorFlow.

    Args:
        path: An `.onnx` or `.tflite` file with its manifest beside it, a SavedModel, or a directory
            of versions, whose newest is used.
        num_threads: The threads that one call may use. More help with images and large batches, if
            the cores are idle. A SavedModel uses TensorFlow's own thread pool instead.

    Example:
        policy = load_policy("policy.onnx")
        action = policy.act(observation)
    """
    return ExportedPolicy(path, num_threads=num_threads)


def _create_fast_path(signature: Signature, runner: Runner) -> Callable[[Any], Any]:
    """Returns an `act` for one valid array that needs no conversion; it gives None for the rest.

    The general validation takes several times as long as a small network does.
    """
    env_spec, actions = signature.env_spec, signature.env_spec.actions
    leaf, shape = env_spec.observations.leaves[0], env_spec.observations.shapes[0]
    name, dtype = next(iter(signature.input_dtypes.items()))
    is_plain_array = not (leaf.path or leaf.categories) and dtype == leaf.dtype != np.float64
    if env_spec.masked or actions.table.ndim > 1 or not is_plain_array:
        return lambda _: None
    compute_action = runner.create_action_fn(name)
    members = actions.get_actions(np.arange(actions.num_actions))
    action_by_code = dict(zip(actions.table.tolist(), members, strict=True))
    is_short_vector = len(shape) == 1 and shape[0] <= _MAX_LIST_SIZE

    def try_act(obs: Any) -> Any:
        if type(obs) is not np.ndarray or obs.shape != shape or obs.dtype != dtype:
            return None
        if is_short_vector:
            is_finite = math.isfinite(sum(obs.tolist()))
        else:
            is_finite = dtype.kind != "f" or bool(np.isfinite(obs).all())
        return action_by_code[compute_action(obs[None]).item()] if is_finite else None

    return try_act
