"""Selects the dtype in which an export takes each float64 observation."""

import copy
import dataclasses

import numpy as np

from keras_duel.deployment.verification import compute_reference
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.encoder import FeatureEncoder
from keras_duel.specs.action_selection import select_greedy_actions
from keras_duel.specs.environment import EnvironmentSpec

# A smaller rounding step, in deviations of the input, changes an action only in a near tie.
_MAX_RELATIVE_ROUNDING = 1e-3


def narrow_inputs(
    q_network: QNetwork,
    env_spec: EnvironmentSpec,
    real_arrays: list[np.ndarray] | None,
    masks: np.ndarray | None,
) -> EnvironmentSpec:
    """Returns a spec with float32 for each float64 array whose rounding changes no action."""
    wide_paths = {x.feature.path for x in q_network.encoder.parts if _is_rounding_coarse(x)}
    leaves = env_spec.observations.leaves
    if wide_paths and real_arrays:
        rounded = [x.astype("f4").astype("f8") if x.dtype == "f8" else x for x in real_arrays]
        exact_actions, rounded_actions = (
            select_greedy_actions(compute_reference(q_network, env_spec, x).scores, masks)
            for x in (real_arrays, rounded)
        )
        if np.array_equal(exact_actions, rounded_actions):
            wide_paths = set()
    narrowed = copy.copy(env_spec)
    narrowed.observations = copy.copy(env_spec.observations)
    narrowed.observations.leaves = [
        dataclasses.replace(leaf, dtype=np.dtype("f4"))
        if leaf.dtype == "f8" and leaf.path not in wide_paths
        else leaf
        for leaf in leaves
    ]
    return narrowed


def _is_rounding_coarse(part: FeatureEncoder) -> bool:
    if part.feature.origin_dtype != "float64":
        return False
    origin = part.origin.numpy()
    # This converts the rounding step to the layout of the deviation.
    step = np.asarray(part.convert_to_float((origin + np.spacing(origin.astype("f4")))[None]))[0]
    deviation = part.deviation.numpy()
    return bool(((deviation > 0) & (np.abs(step) > _MAX_RELATIVE_ROUNDING * deviation)).any())
