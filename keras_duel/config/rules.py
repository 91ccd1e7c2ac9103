"""Rules between settings. A `Config` field lists its preconditions in its own metadata."""

import enum
from typing import Any, NamedTuple


class Requires(enum.Enum):
    """A precondition for a setting to have an effect. The value describes its violation."""

    DUELING = "dueling is off"
    DISTRIBUTIONAL = 'head_type is "scalar"'
    CATEGORICAL = 'head_type is not "categorical"'
    NOT_CATEGORICAL = 'head_type is "categorical"'
    PRIORITIZED = "prioritized is off"
    WORKERS = "num_workers is 0"
    EVALUATION = "eval_interval is 0"
    IMAGE_INPUT = "the observations contain no image"
    VECTOR_INPUT = "the observations are all images"
    ENV_ID = "the environment is not given by id"
    ATARI_ID = "the environment is not an Atari id"
    BUILT_IN_MODEL = "the model that was given determines it"
    BUILT_IN_OPTIMIZER = "the optimizer object has its own settings"
    BUILT_IN_TARGET = "the loss that was given has its own target"
    BUILT_IN_ELEMENTWISE_LOSS = "the loss that was given has its own elementwise loss"
    BUILT_IN_EXPLORATION = "the exploration strategy that was given determines it"
    NEW_AGENT = "the saved model and replay buffer were built with another value"


class Constraint(NamedTuple):
    """The only value that a setting can have in some situation, and the reason."""

    value: Any
    reason: str
