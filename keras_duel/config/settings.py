"""The settings: the one source of keyword arguments, flags, TOML keys and the docs' table."""

import difflib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from keras_duel.config.rules import Requires

Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=0)]
Units = Annotated[int, Field(ge=1, le=16_384)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

#: The weight of the log-policy in a Munchausen target.
MUNCHAUSEN_WEIGHT = 0.9

#: The settings that say where a run is executed. They do not change it, and are not saved.
EXECUTION_SETTINGS = {"num_workers", "ray_address"}

# Setting names of Stable-Baselines3 and keras-rl, mapped to their equivalents here.
_PEER_SETTING_NAMES = {
    "train_freq": "train_interval",
    "total_timesteps": "total_steps",
    "exploration_fraction": "exploration_steps",
    "n_envs": "num_envs",
    "policy_kwargs": "hidden_units",
    "lr": "learning_rate",
    "nb_steps_warmup": "learning_starts",
    "enable_double_dqn": "double",
    "enable_dueling_network": "dueling",
}


class Config(BaseModel):
    """Settings of an agent. Every count is in environment steps, summed over all environments.

    The defaults are the `"vector"` preset. Given to an `Agent`, the fields that you set override
    the default preset of its environment.

    Args:
        **settings: Any of the fields below, by name.

    >>> Config(gamma=0.9, prioritized=True).gamma
    0.9
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    double: Annotated[bool, Requires.BUILT_IN_TARGET] = True
    """Select the next action with the online network, and evaluate it with the target network."""
    dueling: Annotated[bool, Requires.NEW_AGENT] = True
    """Split the network into value and advantage streams."""
    aggregation: Annotated[
        Literal["mean", "max", "naive"],
        Requires.DUELING,
        Requires.BUILT_IN_MODEL,
        Requires.NEW_AGENT,
    ] = "mean"
    """What is subtracted from the advantages before the value is added."""
    head_type: Annotated[
        Literal["scalar", "quantile", "categorical"], Requires.BUILT_IN_MODEL, Requires.NEW_AGENT
    ] = "scalar"
    """Learn the mean of the return, its quantiles, or the probabilities of a set of returns."""
    num_atoms: Annotated[
        int,
        Field(ge=2, le=1_024),
        Requires.DISTRIBUTIONAL,
        Requires.BUILT_IN_MODEL,
        Requires.NEW_AGENT,
    ] = 51
    """Quantiles or categories for each action."""
    support_limit: Annotated[
        Positive | None, Requires.CATEGORICAL, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT
    ] = None
    """Space the categories evenly over plus and minus this return, and clip others; None fits them
    to the rewards."""
    noisy_nets: Annotated[bool, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT] = False
    """Explore with learned noise on the streams' weights, in addition to random actions."""
    munchausen: Annotated[bool, Requires.BUILT_IN_TARGET] = False
    """Add the log-policy to the reward and bootstrap from a softmax, in place of double. Q-values
    of inferior actions become lower than their returns."""
    random_shift_pixels: Annotated[int, Field(ge=0, le=64), Requires.IMAGE_INPUT] = 0
    """Move the images of each update by up to this many pixels."""
    n_steps: Annotated[int, Field(ge=1, le=1_000)] = 3
    """Rewards summed before bootstrapping."""
    n_step_correction: bool = True
    """Add back to those rewards what exploratory actions lost, so that Q is the greedy policy's."""
    conservative: bool | None = None
    """Keep the policy to the actions that the data supports; None is on for data that the agent did
    not gather itself as it learned."""
    gamma: Fraction = 0.99
    """Discount factor."""
    prioritized: bool = False
    """Replay steps with a large TD error more often, as set by prioritization."""
    prioritization: Annotated[Literal["proportional", "rank"], Requires.PRIORITIZED] = (
        "proportional"
    )
    """Whether a priority follows the size of the TD error or its rank."""
    priority_alpha: Annotated[Fraction, Requires.PRIORITIZED] = 0.6
    """Exponent of the priorities; 0 is uniform."""
    priority_beta: Annotated[Fraction, Requires.PRIORITIZED] = 0.4
    """Initial exponent of the importance weights; it reaches 1 at total_steps."""

    total_steps: Count = 100_000
    """Where fit() stops when it is given no step count, and where schedules end."""
    learning_starts: Annotated[Steps, Requires.NEW_AGENT] = 1_000
    """Random steps taken before the first update."""
    train_interval: Count = 4
    """Steps between groups of updates."""
    gradient_steps: Count = 1
    """Updates in each group."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    """Transitions in each update."""
    buffer_size: Annotated[int, Field(ge=1, le=2_000_000_000), Requires.NEW_AGENT] = 100_000
    """Observations kept in replay: one for each step and one more for each episode. Unless it is
    set, it grows to keep all logs."""
    target_update_interval: Count = 512
    """Steps between updates of the target network."""
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Polyak coefficient of a target network update; 1 is a copy."""

    optimizer: Annotated[str, Requires.BUILT_IN_OPTIMIZER, Requires.NEW_AGENT] = "adam"
    """Name of a Keras optimizer, or centered_rmsprop for the papers' one."""
    learning_rate: Annotated[Positive, Requires.BUILT_IN_OPTIMIZER] = 2e-3
    """Step size at the start. For a schedule of your own, pass a Keras optimizer."""
    final_learning_rate_fraction: Annotated[
        float, Field(gt=0, le=1), Requires.BUILT_IN_OPTIMIZER
    ] = 0.02
    """Fraction of learning_rate left at total_steps, after a linear decay."""
    optimizer_epsilon: Annotated[Positive | None, Requires.BUILT_IN_OPTIMIZER] = None
    """The optimizer's epsilon; None keeps Keras's."""
    max_grad_norm: Annotated[float, Field(ge=0)] | None = 1_000.0
    """Limit on the global gradient norm; 0 or None for none. A low one biases Q."""
    huber_delta: Annotated[
        Positive | None, Requires.BUILT_IN_ELEMENTWISE_LOSS, Requires.NOT_CATEGORICAL
    ] = None
    """TD error, in reward units, at which the loss turns from squared to linear, which underweights
    rare outcomes. With None, Q is the expected return."""
    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto"
    """Arithmetic of training; auto takes bfloat16 for images where the hardware has it."""

    exploration_initial_eps: Annotated[Fraction, Requires.BUILT_IN_EXPLORATION] = 1.0
    """Fraction of random actions when learning starts."""
    exploration_final_eps: Annotated[Fraction, Requires.BUILT_IN_EXPLORATION] = 0.02
    """Fraction of random actions after exploration_steps."""
    exploration_steps: Annotated[Steps | None, Requires.BUILT_IN_EXPLORATION] = None
    """Steps after learning_starts over which that fraction decays; None is a fifth of
    total_steps."""
    adaptive_exploration: Annotated[bool | None, Requires.BUILT_IN_EXPLORATION] = None
    """Extend that decay to twice the steps until an episode first ends, up to half of total_steps;
    None is on unless exploration_steps is set."""
    exploration_hold: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Maximum number of steps for which a random action is repeated; 1 is plain epsilon-greedy."""

    hidden_units: Annotated[
        tuple[Units, ...],
        Field(max_length=64),
        Requires.VECTOR_INPUT,
        Requires.BUILT_IN_MODEL,
        Requires.NEW_AGENT,
    ] = (128,)
    """Widths of the shared dense layers for observations that are not images."""
    stream_units: Annotated[Units, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT] = 128
    """Width of the hidden layer in each stream."""
    negative_slope: Annotated[Fraction, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT] = 0.03
    """Slope of that layer's ReLU below zero. With 0, most of its units can die."""
    stream_layer_norm: Annotated[bool, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT] = False
    """Normalise that layer before its ReLU, which keeps about half of its units active."""
    image_torso: Annotated[
        Literal["compact", "pooling", "nature"],
        Requires.IMAGE_INPUT,
        Requires.BUILT_IN_MODEL,
        Requires.NEW_AGENT,
    ] = "compact"
    """Convolutions for images: small ones without or with max-pooling, or the papers'."""
    layer_norm: Annotated[bool, Requires.BUILT_IN_MODEL, Requires.NEW_AGENT] = True
    """Normalise the torso's features."""
    normalize_observations: Annotated[bool, Requires.NEW_AGENT] = True
    """Standardise inputs inside the model, with statistics that follow the data."""
    normalize_rewards: Annotated[bool, Requires.NEW_AGENT] = True
    """Learn from standardised rewards. Q-values stay in reward units."""

    num_envs: Annotated[int, Field(ge=1, le=4_096)] = 20
    """Environments made from an id or a factory and stepped together."""
    adaptive_num_envs: bool | None = None
    """Step only as many of them as can finish 3 episodes each within total_steps; None is on unless
    num_envs is set."""
    num_workers: Annotated[int, Field(ge=0, le=4_096)] = 0
    """Processes that step those environments; 0 steps them in this one. It is not saved."""
    ray_address: Annotated[Annotated[str, Field(min_length=1)] | None, Requires.WORKERS] = None
    """The Ray cluster that the workers run on, as host:port, "auto" or "local". It is not saved."""
    env_kwargs: Annotated[dict[str, JsonValue], Requires.ENV_ID] = {}
    """Keyword arguments for an environment given by id."""
    frame_stack: Annotated[Annotated[int, Field(ge=1, le=256)] | None, Requires.NEW_AGENT] = None
    """Observations that the model sees at once; None is 4 for an Atari id, else 1."""
    clip_rewards: Annotated[bool | None, Requires.NEW_AGENT] = None
    """Clip rewards to [-1, 1] for learning, never in scores; None is on for an Atari id."""
    sticky_actions: Annotated[Fraction | None, Requires.ATARI_ID] = None
    """Atari: probability that a frame repeats the last action; None lets the id decide."""
    terminal_on_life_loss: Annotated[bool, Requires.ATARI_ID, Requires.NEW_AGENT] = True
    """Atari: do not bootstrap across a lost life. The game goes on."""
    noop_max: Annotated[int, Field(ge=0, le=1_000), Requires.ATARI_ID] = 30
    """Atari: maximum number of no-op frames at the start of a game."""

    log_interval: Count = 2_000
    """Steps in one row of metrics, which is one epoch for Keras callbacks."""
    eval_interval: Steps | None = None
    """Steps between evaluations; 0 for none. None is a fifth of total_steps when a run directory
    or a callback needs them."""
    eval_episodes: Annotated[Count, Requires.EVALUATION] = 10
    """Episodes in each periodic evaluation."""
    eval_epsilon: Fraction = 0.0
    """Probability of a random action in evaluation."""
    eval_max_steps: Count | None = None
    """Steps after which an evaluation episode is stopped and scored; None plays it to its end."""
    checkpoint_interval: Count | None = None
    """Steps between checkpoints; None saves each minute, or less often when saves are slow."""
    keep_checkpoints: Count = 3
    """Checkpoints kept in a run directory; only the newest has the replay."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """Seeds everything that the agent creates; None draws a seed and records it."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise ValueError("\n".join(map(_format_validation_error, error.errors()))) from None

    @property
    def atom_count(self) -> int:
        """The head's outputs for each action."""
        return 1 if self.head_type == "scalar" else self.num_atoms

    def get_execution_settings(self) -> dict[str, Any]:
        """Returns `num_workers` and `ray_address`."""
        return self.model_dump(include=EXECUTION_SETTINGS)

    def derive_seed(self) -> int:
        """Returns the start of a sequence of int32 seeds, far from that of a neighbouring seed."""
        return (self.seed or 0) * 1_327_217_885 % 2**31

    def replace(self, **changes: Any) -> Config:
        """Returns a validated copy.

        Args:
            **changes: The settings to change, by field name.
        """
        return Config(**(self.model_dump(exclude_unset=True) | changes))


def get_description(name: str) -> str:
    """Returns the description of a setting, on one line."""
    return " ".join(str(Config.model_fields[name].description).split())


def _format_validation_error(error: ErrorDetails) -> str:
    name = str(error["loc"][0])
    if error["type"] != "extra_forbidden":
        return "{}: {msg}. Received: {input!r:.200}. ({})".format(
            name, get_description(name), **error
        )
    matches = difflib.get_close_matches(name.lower(), Config.model_fields, n=1)
    if match := _PEER_SETTING_NAMES.get(name) or next(iter(matches), None):
        return f"There is no setting {name!r}. Did you mean {match!r}? ({get_description(match)})"
    return f"There is no setting {name!r}. `keras-duel train --help` lists them."
