"""A Keras optimizer with the learning rate schedule of the settings."""

import keras
import numpy as np

from keras_duel.compilation.weight_copies import VariableGroup
from keras_duel.config.settings import Config
from keras_duel.learners.schedules import compute_learning_rate
from keras_duel.networks.freezing import find_optimizable_variables
from keras_duel.networks.traversal import find_variables
from keras_duel.utils.stateful import Stateful


class ScheduledOptimizer(Stateful):
    """Builds the optimizer for a model, checkpoints it and decays its learning rate.

    Attributes:
        scheduled_rate: The learning rate that the schedule last set. If the optimizer has another,
            a callback controls it and the schedule no longer applies.
    """

    state_attributes = "variables", "scheduled_rate"

    def __init__(self, optimizer: keras.Optimizer, model: keras.Model, config: Config) -> None:
        # Frozen variables get slots too, so that they can be unfrozen later.
        if not (variables := find_optimizable_variables(model)):
            raise ValueError("The model must have trainable weights. Received one with none.")
        if not optimizer.built:
            optimizer.build(variables)
        excluded = {id(v) for v in variables if optimizer._is_excluded_from_weight_decay(v)}
        self.weight_decay_exclusions = [
            name for name, v in find_variables(model).items() if id(v) in excluded
        ]
        self.keras_optimizer = optimizer
        # Numbered as in a `.keras` file: Keras derives their names from per-process layer names.
        self.variables = VariableGroup({str(i): v for i, v in enumerate(optimizer.variables)})
        self.scheduled_rate = config.learning_rate
        self._config = config

    def apply_schedule(self, updates: int, force: bool = False) -> None:
        """Sets the learning rate for an update count. `force` overrides a callback's rate."""
        optimizer, rate = self.keras_optimizer, compute_learning_rate(self._config, updates)
        if force or (
            rate != self.scheduled_rate
            and np.float32(self.scheduled_rate) == np.float32(optimizer.learning_rate)
        ):
            optimizer.learning_rate = rate
        self.scheduled_rate = rate
