"""Serializable descriptions of an environment and its spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array
from pydantic import BaseModel, JsonValue

from keras_duel.specs.actions import ActionSpec
from keras_duel.specs.observations import ObservationSpec
from keras_duel.specs.table import TableSchema


class EnvDescription(BaseModel, frozen=True):
    """What is saved about an environment. `id` names no module, so loading imports none."""

    id: str | None = None
    atari: bool = False
    protocol: dict[str, JsonValue] = {}
    action_meanings: list[str] | None = None
    #: Digests of the wrappers and arguments, for an environment without an id.
    fingerprint: dict[str, str] | None = None


class DatasetDescription(BaseModel, frozen=True):
    """What is saved about the logs that an agent was made from.

    Attributes:
        row_count: The decisions in the source.
        transition_count: Those that have a next state or terminate, and so are learned from.
    """

    row_count: int
    transition_count: int
    episode_count: int
    checksum: str

    def __str__(self) -> str:
        text = f"{self.row_count:,} rows in {self.episode_count:,} episodes"
        if last_count := self.row_count - self.transition_count:
            text += (
                f"; {last_count:,} have no next row, and serve only as the next state of another"
            )
        return text


class EnvironmentSpec:
    """The spaces, whether actions are masked, and how frames are stacked."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        masked: bool = False,
        frame_stack: int = 1,
        zero_padding: bool = False,
        table: TableSchema | dict[str, Any] | None = None,
    ) -> None:
        self.table = None if table is None else TableSchema.model_validate(table)
        self.actions = ActionSpec(action_space, self.table.actions if self.table else None)
        self.observations = ObservationSpec(observation_space, frame_stack, self.table)
        self.masked = masked or self.observations.has_mask
        #: The length of a stored mask; 0 when there are none.
        self.mask_size = self.actions.num_actions if self.masked else 0
        self.zero_padding = zero_padding
        #: For each leaf, zeros clipped to its space, as Gymnasium pads a frame stack.
        self.padding_frames = [
            x.convert(create_zero_array(x.space)) for x in self.observations.leaves
        ]

    def count_activations(self, atom_count: int = 1) -> int:
        """Returns the float values that a network needs for one sample's input and its head."""
        return self.observations.encoded_size + 3 * self.actions.num_actions * atom_count

    def parse_inputs(
        self, observation: Any, mask: Any
    ) -> tuple[list[np.ndarray], np.ndarray | None, bool]:
        """Validates the arguments of `Agent.act`. Returns arrays, masks and `is_single`."""
        arrays, is_single = self.observations.parse_batch(observation)
        if mask is None:
            mask = self.observations.extract_mask(observation)
        if mask is not None:
            return arrays, self.actions.parse_mask_batch(mask, len(arrays[0]), is_single), is_single
        if self.masked:
            raise ValueError(
                "This agent learned with action masks, and its Q-values for forbidden actions "
                'are undefined. Pass one, such as action_mask=info["action_mask"].'
            )
        return arrays, None, is_single

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": _serialize_space(self.observations.space),
            "action_space": _serialize_space(self.actions.space),
            "masked": self.masked,
            "frame_stack": self.observations.frame_stack,
            "zero_padding": self.zero_padding,
        } | ({"table": self.table.model_dump()} if self.table else {})

    @classmethod
    def from_json(cls, serialized: dict[str, Any]) -> EnvironmentSpec:
        options = dict(serialized)
        spaces = [_deserialize_space(options.pop(f"{x}_space")) for x in ("observation", "action")]
        return cls(*spaces, **options)

    def check_compatible(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """Rejects spaces with other leaves or actions. The bounds of a Box may differ."""

        def describe_leaves(spec: ObservationSpec) -> list[Any]:
            # A table declares no dtype.
            return [
                (x.path, x.shape, self.table or x.dtype, x.categories and x.space)
                for x in spec.leaves
            ]

        has_same_leaves = describe_leaves(ObservationSpec(observation_space)) == describe_leaves(
            self.observations
        )
        has_same_actions = action_space == self.actions.space
        if self.table:  # Its logs may lack some of the environment's actions.
            actions = self.actions.get_actions(np.arange(self.actions.num_actions))
            has_same_actions = all(map(action_space.contains, actions))
        if not has_same_leaves or not has_same_actions:
            is_stacked = self.observations.frame_stack > 1
            raise ValueError(
                f"The agent was made for observations {self.observations.space} and actions "
                f"{self.actions.space}. Received an environment with {observation_space} and "
                f"{action_space}." + " Pass it unstacked; the agent stacks frames." * is_stacked
            )


def _serialize_space(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, _serialize_space(s)] for key, s in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [_serialize_space(child) for child in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        bounds = {"low": _serialize_bound(space.low), "high": _serialize_bound(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)} | bounds
    common = {"start": space.start.tolist(), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n)} | common
    return {"type": "MultiDiscrete", "nvec": space.nvec.tolist()} | common


def _serialize_bound(bound: np.ndarray) -> Any:
    """Returns a scalar if all elements are equal. JSON has no infinity, so that is a string."""
    values = bound.astype(object)
    values[bound == np.inf], values[bound == -np.inf] = "inf", "-inf"
    return values.flat[0] if (bound == bound.flat[0]).all() else values.tolist()


def _deserialize_space(serialized: dict[str, Any]) -> spaces.Space:
    match serialized["type"]:
        case "Dict":
            return spaces.Dict(
                [(key, _deserialize_space(child)) for key, child in serialized["items"]]
            )
        case "Tuple":
            return spaces.Tuple(map(_deserialize_space, serialized["items"]))
        case "MultiBinary":
            return spaces.MultiBinary(serialized["n"])
        case "Discrete":
            return spaces.Discrete(
                serialized["n"], start=serialized["start"], dtype=serialized["dtype"]
            )
        case "MultiDiscrete":
            return spaces.MultiDiscrete(
                serialized["nvec"], serialized["dtype"], start=serialized["start"]
            )
    low, high = (
        np.full(serialized["shape"], np.array(serialized[side], object).astype(serialized["dtype"]))
        for side in ("low", "high")
    )
    return spaces.Box(low, high, tuple(serialized["shape"]), serialized["dtype"])
