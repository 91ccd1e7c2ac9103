"""Keras's `get_config` protocol, for components that are not layers."""

import inspect
from typing import Any, Self


class Serializable:
    """An object that `keras.saving.serialize_keras_object` can store with a run."""

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, read from the attributes of the same names."""
        parameters = inspect.signature(type(self)).parameters.values()
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Creates an instance.

        Args:
            config: The result of `get_config`, with nested objects still serialized.
        """
        from keras.saving import deserialize_keras_object

        return cls(**deserialize_keras_object(config))
