"""Rejects Keras options that the agent's own train step would silently ignore."""

import keras
import numpy as np

from keras_duel.networks.adapter import get_head
from keras_duel.specs.environment import EnvironmentSpec

_RESTRICTED_ACTIVATIONS = (
    "softmax",
    "log_softmax",
    "sigmoid",
    "tanh",
    "relu",
    "softplus",
    "softsign",
)


def validate_optimizer(optimizer: keras.Optimizer) -> None:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor:
        reason = (
            "Loss scaling is for float16, which the agent does not use. Pass a plain optimizer."
        )
    elif isinstance(optimizer, keras.optimizers.MultiOptimizer):
        reason = "The agent schedules and saves one learning rate. Pass a single optimizer."
    elif optimizer.use_ema and not optimizer.ema_overwrite_frequency:
        reason = (
            "use_ema has an effect only with ema_overwrite_frequency. Set it, or remove use_ema."
        )
    elif callable(rate := optimizer._learning_rate) and not hasattr(rate, "get_config"):
        reason = "A function as learning_rate cannot be saved. Use a LearningRateSchedule."
    elif int(optimizer.iterations):
        reason = "It has already trained a model. Pass a new one."
    else:
        return
    raise ValueError(f"This {type(optimizer).__name__} cannot be the optimizer. {reason}")


def validate_compile_state(model: keras.Model, optimizer: keras.Optimizer | None) -> None:
    """Accepts a model that `Model.fit` has trained, because it was compiled for that purpose."""
    if not model.compiled or (
        model.optimizer and model.optimizer is not optimizer and int(model.optimizer.iterations)
    ):
        return
    if model.loss is not None or model.optimizer is not optimizer:
        raise ValueError(
            "The model is compiled, and the agent does not use the optimizer or the loss of "
            "model.compile(). Do not compile it; pass optimizer= and loss= to Agent instead."
        )


def validate_model_output(model: keras.Model, env_spec: EnvironmentSpec) -> None:
    spec = env_spec.observations
    output = np.asarray(model(spec.pack_arrays(spec.generate_examples(8)), training=False))
    last_layer = model
    while not get_head(last_layer) and getattr(last_layer, "layers", None):
        last_layer = last_layer.layers[-1]
    activation = getattr(last_layer, "activation", type(last_layer))
    values = output.astype(np.float64)
    if (name := getattr(activation, "__name__", "").lower()) in _RESTRICTED_ACTIVATIONS:
        description = f"a {name} activation"
    elif output.dtype.kind in "biu":
        description = f"a cast to {output.dtype}"
    elif (
        output.shape[1] > 1
        and np.ptp(values, axis=0).any()
        and values.min() >= 0
        and np.allclose(values.sum(axis=1), 1)
    ):
        description = "a softmax"
    else:
        return
    raise ValueError(
        "Q-values are returns, so the model must be able to output any real number. Received a "
        f"model that ends in {description}. End it with a linear layer."
    )
