"""An export as a function of validated arrays."""

import numpy as np

from keras_duel.inference.runner import Runner, run_in_batches
from keras_duel.inference.signature import NamedArrays, Signature
from keras_duel.specs.action_selection import select_greedy_actions

_MAX_BATCH_ACTIVATIONS = 2 << 20
_MAX_BATCH_SIZE = 1_024


class ArrayPolicy:
    """The counterpart of `actors.policy.Policy` for an export."""

    def __init__(self, signature: Signature, runner: Runner) -> None:
        self._signature, self._runner = signature, runner
        fitting_rows = _MAX_BATCH_ACTIVATIONS // signature.env_spec.count_activations()
        self._batch_size = min(max(fitting_rows, 2), _MAX_BATCH_SIZE)

    def compute_outputs(self, arrays: list[np.ndarray], masks: np.ndarray | None) -> NamedArrays:
        if not len(arrays[0]):
            actions = self._signature.env_spec.actions
            q_values = np.zeros((0, actions.num_actions), np.float32)
            return {"action": actions.table[:0].astype(np.int64), "q_values": q_values}
        inputs = self._signature.name_inputs(arrays, masks)
        return run_in_batches(self._runner, inputs, self._batch_size)

    def __call__(
        self, arrays: list[np.ndarray], masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the greedy action indices and the Q-values."""
        outputs = self.compute_outputs(arrays, masks)
        indices = self._signature.env_spec.actions.convert_to_indices(outputs["action"])
        # An agent takes a mask even if it trained without one. Its graph has no input for it.
        if masks is not None and not (is_allowed := masks[np.arange(len(masks)), indices]).all():
            scores = outputs.get("advantage", outputs["q_values"])
            indices = np.where(is_allowed, indices, select_greedy_actions(scores, masks))
        return indices, outputs["q_values"]
