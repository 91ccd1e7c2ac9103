"""Selects the settings that describe a run."""

from keras_duel.config.constraints import find_constraints
from keras_duel.config.rules import Requires
from keras_duel.losses.td_loss import TDLoss, get_preconditions
from keras_duel.runs.record import AgentRecord


def find_unused_settings(record: AgentRecord, loss: TDLoss | None) -> set[str]:
    """Returns the settings that a user's own component replaces, which would misdescribe a run."""
    is_built_in = {
        Requires.BUILT_IN_MODEL: record.model is None,
        Requires.BUILT_IN_OPTIMIZER: record.optimizer is None,
        Requires.BUILT_IN_EXPLORATION: record.exploration is None,
    }
    return set(find_constraints(is_built_in | get_preconditions(loss or TDLoss())))
