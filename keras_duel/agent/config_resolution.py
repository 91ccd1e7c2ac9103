"""Resolves the settings against the environment and the components that the user supplied."""

import inspect
import secrets
from typing import Any, NamedTuple, Self

import gymnasium as gym

from keras_duel.agent.factories import Components, create_optimizer
from keras_duel.agent.features import create_features
from keras_duel.config.constraints import Constraints, apply_constraints, find_constraints
from keras_duel.config.presets import ADAPTIVE_SETTINGS, PRESETS, get_dataset_settings, get_preset
from keras_duel.config.rules import Constraint, Requires
from keras_duel.config.settings import Config
from keras_duel.envs.source import EnvSource
from keras_duel.learners.schedules import convert_updates_to_step
from keras_duel.losses.td_loss import TDLoss, get_preconditions
from keras_duel.networks.adapter import get_head
from keras_duel.networks.features import LARGE_IMAGE_SIDE
from keras_duel.networks.models import HEAD_SETTINGS, EncodedQModel
from keras_duel.runs.record import CheckpointRecord
from keras_duel.specs.observations import ObservationSpec

_ADAPTATION_SWITCHES = {
    "num_envs": "adaptive_num_envs",
    "exploration_steps": "adaptive_exploration",
}


class ConfigRequest(NamedTuple):
    """The user's settings, before the environment is known.

    Attributes:
        explicit: The settings that are an error if they would have no effect.
    """

    preset: str | None
    settings: dict[str, Any]
    explicit: set[str]

    @classmethod
    def parse(cls, config: Config | str | None, overrides: dict[str, Any]) -> Self:
        if config is None or isinstance(config, str):
            return cls(config, overrides, set(overrides))
        if not isinstance(config, Config):
            raise TypeError(
                f"config must be a keras_duel.Config or a preset name. Received: {config!r:.200}."
            )
        explicit = {*config.model_dump(exclude_defaults=True), *overrides}
        return cls(None, config.model_dump(exclude_unset=True) | overrides, explicit)

    def create_config(self, default_preset: str = "vector") -> Config:
        return get_preset(self.preset or default_preset).replace(**self.settings)


def resolve_config(
    request: ConfigRequest,
    observation_space: gym.Space,
    source: EnvSource | None,
    components: Components,
    dataset_row_count: int = 0,
) -> tuple[Config, list[str]]:
    """Fills in what depends on the environment, and rejects settings that would have no effect.

    Returns the settings, and the names of the `ADAPTIVE_SETTINGS` that were left to defaults.
    """
    spec = ObservationSpec(observation_space)
    sides = [min(feature.image_size) for feature in create_features(spec)]
    default_preset = _select_preset(sides, source)
    config = request.create_config(default_preset)
    if dataset_row_count:
        config = config.replace(
            **get_dataset_settings(dataset_row_count, config) | request.settings
        )
    preconditions = get_preconditions(components.loss or TDLoss())
    has_own_loss = not preconditions[Requires.BUILT_IN_ELEMENTWISE_LOSS]
    has_scalar_loss = has_own_loss or request.settings.get("huber_delta")
    if has_scalar_loss and "head_type" not in request.settings:
        config = config.replace(head_type="scalar")  # Such a loss would not train a distribution.
    is_atari = source is not None and source.is_atari
    max_decay_steps = max(config.total_steps - config.learning_starts, 0) // 2
    defaults = {
        "seed": secrets.randbelow(2**31),
        "frame_stack": source.default_stacking[0] if source else 1,
        "clip_rewards": is_atari,
        "exploration_steps": min(config.total_steps // 5, max_decay_steps),
        "adaptive_exploration": config.exploration_steps is None,
        "adaptive_num_envs": "num_envs" not in request.settings,
    }
    config = config.replace(**{k: x for k, x in defaults.items() if getattr(config, k) is None})
    constraints = (
        find_constraints({Requires.IMAGE_INPUT: any(sides), Requires.VECTOR_INPUT: not all(sides)})
        | _constrain_by_source(source)
        | _constrain_by_components(config, components, get_preset(request.preset or default_preset))
    )
    if dataset_row_count:
        constraints |= _constrain_by_dataset(config, dataset_row_count)
    if (model := components.model) is not None:
        constraints |= _constrain_by_model(model)
    config = apply_constraints(config, constraints, request.explicit)
    chosen = set(request.settings)
    if request.preset not in (None, default_preset):
        chosen |= PRESETS[request.preset].keys()
    # The environment determines these, so a run that differs in them is another run.
    chosen |= constraints.keys() & {"num_envs"}
    return config, sorted(ADAPTIVE_SETTINGS - chosen)


def _select_preset(sides: list[int], source: EnvSource | None) -> str:
    if source and source.is_atari_screen:
        return "atari"
    return "image" if max(sides) >= LARGE_IMAGE_SIDE else "vector"


def resolve_overrides(
    record: CheckpointRecord,
    source: EnvSource | None,
    components: Components,
    overrides: dict[str, Any],
) -> Config:
    """Applies the overrides given to `Agent.load`. Each takes effect, or raises."""
    saved = record.config
    config = saved.replace(**overrides)
    if "learning_rate" in overrides and "final_learning_rate_fraction" not in overrides:
        # Late in a run, the decay would leave only a small fraction of the requested rate.
        config = config.replace(final_learning_rate_fraction=1.0)
    for name, switch in _ADAPTATION_SWITCHES.items():
        if getattr(config, name) != getattr(saved, name) and switch not in overrides:
            config = config.replace(**{switch: False})
    constraints = _constrain_by_components(config, components, saved)
    if source is None:
        constraints |= find_constraints({Requires.ATARI_ID: record.env.atari})
    else:
        constraints |= _constrain_by_source(source)
    constraints |= find_constraints({Requires.NEW_AGENT: False}, saved)
    if record.steps >= config.learning_starts + (config.exploration_steps or 0):
        reason = f"the epsilon decay ended before step {record.steps:,}; set exploration_final_eps"
        if config.exploration_initial_eps != config.exploration_final_eps:
            constraints["exploration_initial_eps"] = Constraint(
                saved.exploration_initial_eps, reason
            )
        if record.steps >= saved.learning_starts + (saved.exploration_steps or 0):
            constraints["exploration_steps"] = Constraint(saved.exploration_steps, reason)
    if convert_updates_to_step(config, record.updates) >= config.total_steps:
        constraints["priority_beta"] = Constraint(saved.priority_beta, "it has already reached 1")
    return apply_constraints(config, constraints, overrides)


def _constrain_by_source(source: EnvSource | None) -> Constraints:
    is_id, is_atari = bool(source and source.spec), bool(source and source.is_atari)
    constraints = find_constraints({Requires.ATARI_ID: is_atari, Requires.ENV_ID: is_id})
    if source is None:
        constraints["num_envs"] = Constraint(1, "there is no environment")
    elif source.size is not None:
        reason = f"the environment given has size {source.size}; only an id or a factory makes more"
        constraints["num_envs"] = Constraint(source.size, reason)
    if "num_envs" in constraints:
        reason = "workers make their environments from an id or a function that makes one"
        constraints["num_workers"] = Constraint(0, reason)
    if source is None or source.size is not None or is_atari:
        constraints["adaptive_num_envs"] = Constraint(False, "all environments step together")
    return constraints


def _constrain_by_dataset(config: Config, row_count: int) -> Constraints:
    if config.buffer_size < row_count:
        raise ValueError(
            f"buffer_size must hold the dataset's {row_count:,} observations. Received: "
            f"{config.buffer_size:,}. Remove this setting."
        )
    unused = find_constraints({Requires.BUILT_IN_EXPLORATION: False})
    values = {name: x.value for name, x in unused.items()}
    values |= {"learning_starts": 0, "eval_interval": 0, "exploration_steps": 0}
    return {name: Constraint(x, "the agent learns from a dataset") for name, x in values.items()}


def _constrain_by_components(config: Config, components: Components, base: Config) -> Constraints:
    """`base` has the values that the loss settings keep when a user's loss replaces them."""
    constraints = find_constraints(
        get_preconditions(components.loss or TDLoss()), base
    ) | find_constraints(
        {
            Requires.BUILT_IN_EXPLORATION: components.exploration is None,
            Requires.BUILT_IN_OPTIMIZER: components.optimizer is None,
        }
    )
    if components.optimizer is not None:
        no_decay = Constraint(1.0, Requires.BUILT_IN_OPTIMIZER.value)
        return constraints | {"final_learning_rate_fraction": no_decay}
    optimizer = create_optimizer(config.replace(optimizer_epsilon=None))
    if "epsilon" not in inspect.signature(type(optimizer)).parameters:
        constraints["optimizer_epsilon"] = Constraint(None, f"{config.optimizer} has no epsilon")
    return constraints


def _constrain_by_model(model: Any) -> Constraints:
    head, reason = get_head(model), Requires.BUILT_IN_MODEL.value
    aggregation = head and head.aggregation
    constraints = find_constraints({Requires.BUILT_IN_MODEL: False}) | {
        "dueling": Constraint(bool(aggregation), reason),
        "aggregation": Constraint(aggregation or "mean", reason),
    }
    if head is not None and type(model).call is EncodedQModel.call:
        constraints |= {name: Constraint(getattr(model, name), reason) for name in HEAD_SETTINGS}
    if head is None or model.built:
        constraints["normalize_observations"] = Constraint(False, reason)
    if head is None or model.built or not model.supports_value_scale:
        has_value_scale = head is not None and model.built and model.value_scale is not None
        constraints["normalize_rewards"] = Constraint(has_value_scale, reason)
    return constraints
