"""Applies the fields' rules: a setting that would have no effect is reset or rejected."""

from collections.abc import Iterable, Mapping

from keras_duel.config.rules import Constraint, Requires
from keras_duel.config.settings import Config

type Constraints = dict[str, Constraint]


def find_constraints(
    preconditions: Mapping[Requires, bool], pinned: Config | None = None
) -> Constraints:
    """Returns a constraint for each field that declares a violated precondition.

    Args:
        preconditions: Whether each precondition holds. One that is left out is not checked.
        pinned: The values to constrain the fields to; None takes their defaults.
    """
    return {
        name: Constraint(getattr(pinned, name, field.default), rule.value)
        for rule, holds in preconditions.items()
        for name, field in Config.model_fields.items()
        if not holds and rule in field.metadata
    }


def apply_constraints(config: Config, constraints: Constraints, explicit: Iterable[str]) -> Config:
    """Applies `constraints`, then those between the resulting settings.

    Raises:
        ValueError: A constraint would change a setting that is named in `explicit`.
    """
    config = _enforce_constraints(config, constraints, explicit)
    if config.num_workers > config.num_envs:
        raise ValueError(
            f"num_workers must be at most num_envs, which is {config.num_envs}. Received: "
            f"{config.num_workers}. Raise num_envs, or lower num_workers."
        )
    switches = {
        Requires.WORKERS: config.num_workers > 0,
        Requires.DUELING: config.dueling,
        Requires.DISTRIBUTIONAL: config.head_type != "scalar",
        Requires.CATEGORICAL: config.head_type == "categorical",
        Requires.NOT_CATEGORICAL: config.head_type != "categorical",
        Requires.PRIORITIZED: config.prioritized,
        Requires.EVALUATION: config.eval_interval != 0,
    }
    constraints = find_constraints(switches)
    if config.munchausen:
        constraints["double"] = Constraint(False, "munchausen takes the place of its argmax")
    if config.support_limit and config.head_type == "categorical":
        constraints["normalize_rewards"] = Constraint(False, "support_limit is in reward units")
    return _enforce_constraints(config, constraints, explicit)


def _enforce_constraints(
    config: Config, constraints: Constraints, explicit: Iterable[str]
) -> Config:
    for name in sorted(constraints.keys() & explicit):
        if getattr(config, name) != constraints[name].value:
            raise ValueError(
                f"{name}={getattr(config, name)!r} would have no effect, because "
                f"{constraints[name].reason}. Remove this setting."
            )
    return config.replace(**{name: rule.value for name, rule in constraints.items()})
