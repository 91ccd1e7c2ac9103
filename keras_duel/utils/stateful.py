"""The interface of checkpointed components, and the pickle-free encoding of their state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

#: JSON values, NumPy arrays and `default_rng` generators, nested in lists and string-keyed dicts.
type State = dict[str, Any]


class Stateful:
    """A component that saves and restores itself by name.

    Attributes:
        state_attributes: The attributes that the default `get_state` and `set_state` cover. One
            that is itself `Stateful` is saved recursively.
    """

    state_attributes: tuple[str, ...] = ()

    def get_state(self) -> State:
        """Returns the state to checkpoint. Arrays are not copied."""
        values = {name: getattr(self, name) for name in self.state_attributes}
        return {k: v.get_state() if isinstance(v, Stateful) else v for k, v in values.items()}

    def set_state(self, state: State) -> None:
        """Restores the component.

        Args:
            state: An earlier result of `get_state`.
        """
        for name in self.state_attributes:
            if isinstance(component := getattr(self, name), Stateful):
                component.set_state(state[name])
            else:
                setattr(self, name, state[name])


def encode_state(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """Returns `value` as JSON, and moves each array into `arrays` under its path."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        arrays[path[1:]] = np.asarray(value)
        return {"__array__": path[1:]}
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return {"__rng__": value.bit_generator.state}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode_state(item, arrays, f"{path}/{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [encode_state(item, arrays, f"{path}/{i}") for i, item in enumerate(value)]
    if isinstance(value, int | float | str | None):
        return value
    raise TypeError(
        "State must consist of numbers, strings, None, NumPy arrays, np.random.default_rng() "
        f"generators, lists and dicts with string keys. Received {value!r:.200} at {path[1:]}. "
        "Convert it in get_state() and set_state()."
    )


def decode_state(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `encode_state`."""
    match value:
        case {"__array__": path}:
            return arrays[path][()]
        case {"__rng__": rng_state}:
            rng = np.random.default_rng()
            rng.bit_generator.state = rng_state
            return rng
        case dict():
            return {key: decode_state(item, arrays) for key, item in value.items()}
    return [decode_state(item, arrays) for item in value] if isinstance(value, list) else value
