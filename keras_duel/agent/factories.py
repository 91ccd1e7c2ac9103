"""Creates the model, the optimizer and the training state that the settings describe."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_duel.actors.custom_exploration import CustomExploration
from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.actors.ez_greedy import EZGreedy
from keras_duel.agent.features import Scaling, create_features
from keras_duel.config.settings import Config
from keras_duel.learners.state import TrainingState
from keras_duel.losses.td_loss import TDLoss
from keras_duel.networks.adapter import get_head
from keras_duel.networks.models import HEAD_SETTINGS, DuelingQModel, QModel
from keras_duel.networks.torsos import create_default_torso
from keras_duel.replay.factory import create_replay_buffer
from keras_duel.specs.environment import EnvironmentSpec


class Components(NamedTuple):
    """The objects that a user supplied. None stands for the one that the settings describe."""

    model: keras.Model | None = None
    optimizer: keras.Optimizer | None = None
    loss: TDLoss | None = None
    exploration: ExplorationStrategy | None = None


def create_training_state(
    config: Config, env_spec: EnvironmentSpec, components: Components, with_replay: bool = True
) -> TrainingState:
    """`components.model` is built. Without `with_replay`, the replay buffer has a single row."""
    model = components.model

    optimizer = components.optimizer or create_optimizer(config)
    loss = (components.loss or TDLoss()).fill_defaults(config)
    custom = components.exploration
    exploration = CustomExploration(config, custom) if custom else EZGreedy(config)
    rng = np.random.default_rng([config.seed or 0, 1])
    exploration.initialize(config.num_envs, env_spec.actions.num_actions, rng)
    replay = create_replay_buffer(
        config if with_replay else config.replace(buffer_size=1), env_spec
    )
    features = create_features(env_spec.observations)
    return TrainingState(config, env_spec, model, optimizer, loss, exploration, replay, features)


def create_model(config: Config, env_spec: EnvironmentSpec, is_atari: bool) -> keras.Model:
    seeds = np.random.default_rng([config.seed or 0, 3]).integers(2**31, size=2).tolist()
    scaling = Scaling.CENTER_PIXELS if is_atari else Scaling.STANDARDIZE
    features = create_features(
        env_spec.observations, scaling if config.normalize_observations else Scaling.NONE
    )
    torso = create_default_torso(
        features,
        image_torso=config.image_torso,
        units=config.hidden_units,
        layer_norm=config.layer_norm,
        seed=seeds[0],
        dtype="float32",
    )
    options = {"stream_units": config.stream_units, "seed": seeds[1], "dtype": "float32"}
    options |= config.model_dump(include={"negative_slope", *HEAD_SETTINGS})
    if config.dueling:
        options["aggregation"] = config.aggregation
    model_class = DuelingQModel if config.dueling else QModel
    model = model_class(env_spec.actions.num_actions, torso, **options)
    model.build_from_features(features, config.normalize_rewards)
    return model


def prepare_user_model(model: Any, env_spec: EnvironmentSpec, config: Config) -> None:
    """Builds a user's model if necessary, and checks that it matches the spaces."""
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"model must be a Keras 3 model. Received: {type(model)}. Build it with `import "
            "keras`; tf_keras and other legacy models do not work."
        )
    spec, expected_shape = env_spec.observations, (2, env_spec.actions.num_actions)
    if get_head(model) and not model.built:
        model.seed = config.seed if model.seed is None else model.seed
        scaling = Scaling.KEEP_PIXELS if config.normalize_observations else Scaling.NONE
        model.build_from_features(create_features(spec, scaling), config.normalize_rewards)
    try:
        output = model(spec.pack_arrays(spec.generate_examples(2)), training=False)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"The model must accept a batch of observations from {spec.space}, with shapes "
            f"{spec.shapes} after the batch axis. It raised: {error}"
        ) from error
    if (shape := getattr(output, "shape", type(output))) != expected_shape:
        raise ValueError(
            f"The model must return one Q-value for each action: shape {expected_shape} for two "
            f"observations. Received: {shape}. Give it {expected_shape[1]} outputs."
        )


def create_optimizer(config: Config) -> keras.Optimizer:
    options: dict[str, Any] = {"learning_rate": config.learning_rate}
    if config.optimizer_epsilon is not None:
        options["epsilon"] = config.optimizer_epsilon
    if config.optimizer == "centered_rmsprop":
        return keras.optimizers.RMSprop(rho=0.95, centered=True, **options)
    try:
        optimizer_class = type(keras.optimizers.get(config.optimizer))
    except ValueError, TypeError:
        raise ValueError(
            'optimizer must be a Keras optimizer or its name, such as "adam", or '
            f'"centered_rmsprop". Received: {config.optimizer!r}.'
        ) from None
    return optimizer_class(**options)
