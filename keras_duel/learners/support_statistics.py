"""Fits a categorical head's support to the rewards in the replay buffer.

The support covers every return that those rewards can add up to, so no target is clipped.
"""

import numpy as np

from keras_duel.learners.state import TrainingState
from keras_duel.networks.adapter import get_head
from keras_duel.networks.categorical_head import CategoricalHead, create_adaptive_support
from keras_duel.replay.storage import RewardTransform

_LIMIT_MARGIN = 1.5
# Unless it is too narrow, the support changes only when it is wrong by more than this factor.
_TOLERANCE = 3.0
# Without discounting, episodes may become this many times as long as the longest stored one.
_LENGTH_MARGIN = 8


def update_support(state: TrainingState, transform: RewardTransform) -> None:
    """Does nothing for another head, a fixed support or frozen output layers."""
    head = get_head(state.model)
    if not isinstance(head, CategoricalHead) or head.support_limit is not None:
        return
    storage, gamma = state.replay.storage, state.config.gamma
    magnitudes = np.abs(transform.apply(storage.get_rewards()))
    if not magnitudes.any() or state.q_network.has_frozen_outputs():
        return
    is_terminal = storage.terminal[storage.get_reward_indices()]
    horizon = 1 / (1 - gamma) if gamma < 1 else _LENGTH_MARGIN * (int(storage.times.max()) + 1)
    bound = horizon * float(magnitudes[~is_terminal].max(initial=0)) + float(magnitudes.max())
    unit = float(np.median(magnitudes[magnitudes > 0]))
    atoms, prior_logits = create_adaptive_support(_LIMIT_MARGIN * bound, unit, head.atom_count)
    old_atoms = head.support.atoms.numpy()
    if min(-old_atoms[0], old_atoms[-1]) >= bound:
        ratios = np.diff(atoms) / np.diff(old_atoms)
        if ratios.min() > 1 / _TOLERANCE and ratios.max() < _TOLERANCE:
            return
    # Each new atom takes the logits of the old ones around it, which roughly preserves Q.
    interpolation = np.array([np.interp(atoms, old_atoms, row) for row in np.eye(len(atoms))])
    for weight in (x for name in head.output_layers for x in head.layers[name].weights):
        for copy in state.target_network.get_both_copies(weight):
            logits = copy.numpy().reshape(-1, len(atoms)) @ interpolation
            copy.assign(logits.reshape(copy.shape).astype(np.float32))
    for weight, value in (head.support.atoms, atoms), (head.support.prior_logits, prior_logits):
        for copy in state.target_network.get_both_copies(weight):
            copy.assign(value.astype(np.float32))
