"""Checkpointed state: weights, optimizer, replay buffer, counters and RNGs."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_duel.actors.ez_greedy import EZGreedy
from keras_duel.actors.progress import Progress
from keras_duel.compilation.weight_copies import TargetNetwork, VariableGroup
from keras_duel.config.settings import Config
from keras_duel.learners.augmentation import RandomShift
from keras_duel.learners.optimizer import ScheduledOptimizer
from keras_duel.losses.td_loss import TDLoss
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.features import Feature
from keras_duel.replay.buffer import ReplayBuffer
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.stateful import Stateful


class TrainingState(Stateful):
    """The components of an agent. The online weights are saved in the model's own file.

    Attributes:
        action_rng: The RNG of `Agent.act`, which is separate so that acting leaves training as is.
    """

    state_attributes = (
        *("progress", "target_network", "optimizer", "layer_state"),
        *("replay", "exploration", "action_rng"),
    )

    def __init__(
        self,
        config: Config,
        env_spec: EnvironmentSpec,
        model: keras.Model,
        optimizer: keras.Optimizer,
        loss: TDLoss,
        exploration: EZGreedy,
        replay: ReplayBuffer,
        features: Sequence[Feature],
    ) -> None:
        self.config, self.env_spec, self.model = config, env_spec, model
        self.loss, self.exploration, self.replay = loss, exploration, replay
        self.q_network = QNetwork(model)
        is_encoded = self.q_network.has_separate_encoder
        features = [x.feature for x in self.q_network.encoder.parts] if is_encoded else features
        self.augmentation = RandomShift.from_features(
            config.random_shift_pixels, features, is_encoded
        )
        self.progress = Progress(first_update_step=config.learning_starts)
        self.target_network = TargetNetwork(self.q_network.find_copied_weights())
        self.optimizer = ScheduledOptimizer(optimizer, model, config)
        self.layer_state = VariableGroup(self.q_network.find_layer_state())
        self.action_rng = np.random.default_rng([config.seed or 0, 2])
