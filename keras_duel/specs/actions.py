"""Maps an action space to the indices 0 to n - 1, and parses masks over them."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from keras_duel.specs.table import Categories

MAX_DISCRETE_ACTIONS = 65_536
MAX_COMBINATIONS = 4_096


class ActionSpec:
    """Indexes the actions. MultiDiscrete and MultiBinary combinations are in row-major order."""

    def __init__(self, space: spaces.Space, labels: Categories | None = None) -> None:
        """With `labels`, a member of `space` is the code of the user's own action."""
        self.space, self.labels = space, labels
        if isinstance(space, spaces.Discrete):
            counts, start, limit = np.asarray(space.n), space.start, MAX_DISCRETE_ACTIONS
        elif isinstance(space, spaces.MultiDiscrete):
            counts, start, limit = space.nvec, space.start, MAX_COMBINATIONS
        elif isinstance(space, spaces.MultiBinary):
            counts, start, limit = np.full(space.shape, 2), 0, MAX_COMBINATIONS
        else:
            raise ValueError(
                "DQN needs Discrete, MultiDiscrete or MultiBinary actions. Received: "
                f"{space}. gymnasium.wrappers.DiscretizeAction converts a Box into Discrete."
            )
        self._counts = tuple(counts.ravel().tolist())
        self.num_actions = math.prod(self._counts)
        if self.num_actions > limit:
            raise ValueError(
                f"Each action has its own Q-value, so the limit is {limit:,}. Received: "
                f"{space!s:.200}. Choose one part of the action at each step instead."
            )
        self._digits = np.indices(self._counts).reshape(len(self._counts), -1).T
        #: `table[i]` is the member of the space with index i.
        self.table = (self._digits.reshape(-1, *counts.shape) + start).astype(space.dtype)

    def get_action(self, index: Any) -> Any:
        """Returns the action for one index: its label, an int for Discrete, else a new array."""
        return self.get_actions(np.array([index]))[0]

    def get_action_array(self, indices: np.ndarray) -> np.ndarray:
        return (np.array(self.labels.labels) if self.labels else self.table)[indices]

    def get_actions(self, indices: np.ndarray) -> list[Any]:
        """Returns `get_action` of each index, in one lookup."""
        if self.labels:
            return [self.labels.labels[index] for index in indices.tolist()]
        actions = self.table[indices]
        return actions.tolist() if actions.ndim == 1 else list(actions)

    def get_indices(self, actions: Any) -> np.ndarray:
        """Returns the index of each of a batch of the user's actions."""
        if self.labels:
            return self.labels.encode(actions).ravel()
        array = np.asarray(actions)
        if array.size > 1 and array.shape[1:] == self.table.shape[1:] and array.dtype.kind in "biu":
            with contextlib.suppress(ValueError):  # `get_index` names the invalid action.
                return self.convert_to_indices(array)
        return np.array([self.get_index(action) for action in actions], np.int64)

    def convert_to_indices(self, members: np.ndarray) -> np.ndarray:
        """Takes a batch of integer members of `space`. Raises ValueError for one outside it."""
        digits = (members - self.table[0].astype(np.int64)).reshape(-1, len(self._counts))
        return np.asarray(np.ravel_multi_index(tuple(digits.astype(np.int64).T), self._counts))

    def get_index(self, action: Any) -> int:
        """Returns the index of one member of the space."""
        array = np.asarray(action)
        if array.shape == self.table.shape[1:] and array.dtype.kind in "biuf":
            digits = (array - self.table[0].astype(np.int64)).ravel().tolist()
            if all(0 <= d < n and d == int(d) for d, n in zip(digits, self._counts, strict=True)):
                return int(np.ravel_multi_index([int(d) for d in digits], self._counts))
        raise ValueError(f"The action must lie in {self.space}. Received: {action!r}.")

    def parse_mask(self, mask: Any) -> np.ndarray:
        """Returns one mask as `num_actions` booleans.

        For a multi-part action, `mask` may also be a tuple with a mask for each part, those
        masks concatenated, or an array with one axis for each part. With labels, it may be a dict
        by label, in which an action that is left out is allowed.
        """
        if isinstance(mask, Mapping) and self.labels:
            by_index = dict(
                zip(self.labels.encode(list(mask)).tolist(), mask.values(), strict=True)
            )
            mask = [by_index.get(index, True) for index in range(self.num_actions)]
        is_multipart = len(self._counts) > 1
        is_per_part = is_multipart and isinstance(mask, tuple) and np.ndim(mask[0]) == 1
        array = np.concatenate(mask) if is_per_part else np.asarray(mask)
        if array.dtype.kind not in "biuf" or np.count_nonzero(array) != np.count_nonzero(
            array == 1
        ):
            raise ValueError(
                "An action mask must contain 1 or True for allowed, else 0. Received: "
                f"{mask!r:.200}."
            )
        boolean_mask = array.astype(bool)
        is_joint = boolean_mask.shape in ((self.num_actions,), self._counts) and not is_per_part
        if is_multipart and boolean_mask.shape == (sum(self._counts),):
            if is_joint:
                raise ValueError(
                    f"A flat mask of {self.num_actions} could cover the combinations of "
                    f"{self.space} or its parts. Give a tuple of masks, or an array of shape "
                    f"{self._counts}."
                )
            offsets = np.cumsum((0, *self._counts[:-1]))
            return np.asarray(boolean_mask[self._digits + offsets].all(axis=1))
        if not is_joint:
            raise ValueError(
                f"An action mask for {self.space} must have shape ({self.num_actions},). Received "
                f"shape {boolean_mask.shape}."
            )
        return boolean_mask.ravel()

    def parse_masks(self, masks: Any) -> np.ndarray:
        """Returns `parse_mask` of each of a batch, as a new array."""
        is_plain = len(self._counts) == 1 and isinstance(masks, np.ndarray)
        if is_plain and masks.shape[1:] == self._counts and ((masks == 0) | (masks == 1)).all():
            return masks.astype(bool)
        return np.array([self.parse_mask(mask) for mask in masks]).reshape(-1, self.num_actions)

    def parse_mask_batch(self, masks: Any, batch_size: int, is_single: bool) -> np.ndarray:
        """Returns `(batch_size, actions)` booleans for one mask or a batch, none of them empty."""
        if not is_single and len(masks) != batch_size:
            raise ValueError(
                f"action_mask must have one mask for each of {batch_size} observations. Received: "
                f"{len(masks)}."
            )
        boolean_mask = self.parse_masks([masks] if is_single else masks)
        if not boolean_mask.any(axis=1).all():
            raise ValueError("An action mask must allow at least one action. Received all zeros.")
        return boolean_mask
