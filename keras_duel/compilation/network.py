"""Runs one Keras model with substituted weights: the target network's or the actor's."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_duel.compilation.cache_keys import compute_model_cache_key
from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.precision import use_dtype_policy
from keras_duel.networks.adapter import QNetwork
from keras_duel.networks.heads import QNetworkOutputs
from keras_duel.networks.noisy_dense import Noise
from keras_duel.networks.traversal import find_layers, find_variables
from keras_duel.specs.observations import ObservationSpec


class Execution(NamedTuple):
    """How a model is run.

    Attributes:
        compiler: `"xla"` compiles everything. `"hybrid"` compiles the encoder and the optimizer
            and leaves convolutions to oneDNN, which is several times faster at them on a CPU.
            `"none"` is for a model with an op that XLA lacks.
        precision: The dtype policy of training.
    """

    compiler: str = "xla"
    precision: str = "float32"


def create_noise(seed: tf.Tensor, group_size: int) -> Noise:
    """Returns weight noise of which each `group_size` consecutive rows share one sample."""
    return lambda row_count, size: tf.random.stateless_normal((row_count // group_size, size), seed)


class NetworkRunner:
    """Forward passes of a `QNetwork` under one `Execution`, for use inside traced functions.

    Attributes:
        weights: The variables that a set of weight values stands for, in that order.
        variables: All of the model's variables.
        cache_key: The part of a `CompiledFunction` key that describes the network.
    """

    def __init__(self, q_network: QNetwork, spec: ObservationSpec, execution: Execution) -> None:
        self.spec = spec
        self.execution = execution
        self.q_network = q_network
        self._model = model = q_network.model
        self.weights = list(q_network.find_copied_weights().values())
        self.trainable_weights = list(model.trainable_variables)
        self.variables = [variable.value for variable in find_variables(model).values()]
        self.cache_key = compute_model_cache_key(model), execution
        self.encode = self.fuse(lambda arrays: q_network.encode(spec.pack_arrays(arrays)))
        with self.use_precision():
            self._bfloat16_weight_ids = {
                id(weight)
                for layer in find_layers(model).values()
                if type(layer) in (keras.layers.Dense, keras.layers.Conv2D)
                for weight in layer.weights
                if layer.compute_dtype == "bfloat16" and weight.regularizer is None
            }

    def fuse(self, preprocess: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles elementwise work on a batch into one pass, where the caller is not compiled."""
        if self.q_network.has_separate_encoder and self.execution.compiler == "hybrid":
            return tf.function(preprocess, jit_compile=True, autograph=False)
        return preprocess

    def use_precision(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context in which to trace any function that uses this network."""
        return use_dtype_policy(self._model, self.execution.precision)

    def is_bfloat16_weight(self, weight: keras.Variable) -> bool:
        """Whether the weight is only ever used in bfloat16."""
        return id(weight) in self._bfloat16_weight_ids

    def read_weights(self, sources: Sequence[tf.Variable] | None = None) -> list[tf.Tensor]:
        """Reads `sources`, or the online weights, each in the dtype that its layer computes in."""
        values = map(tf.convert_to_tensor, sources or [weight.value for weight in self.weights])
        pairs = zip(self.weights, values, strict=True)
        return [tf.cast(x, tf.bfloat16) if self.is_bfloat16_weight(w) else x for w, x in pairs]

    def select_trainable(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the entries of `values` that correspond to `trainable_weights`."""
        by_id = dict(zip(map(id, self.weights), values, strict=True))
        return [by_id[id(weight)] for weight in self.trainable_weights]

    def predict(
        self, encoded: Any, values: Sequence[tf.Tensor], noise: Noise | None = None
    ) -> QNetworkOutputs:
        """Runs in inference mode, with `values` substituted for `weights`."""
        with keras.StatelessScope() as scope:
            for update in zip(self.weights, values, strict=True):
                scope.add_update(update)
            return self.q_network.forward(encoded, training=False, noise=noise)

    def train_forward(
        self, encoded: Any, values: Sequence[tf.Tensor], noise: Noise
    ) -> tuple[QNetworkOutputs, tf.Tensor | int]:
        """Runs in training mode and stores new layer state. Also returns the layers' own loss."""
        with keras.StatelessScope(collect_losses=True) as scope:
            for update in zip(self.weights, values, strict=True):
                scope.add_update(update)
            outputs = self.q_network.forward(encoded, training=True, noise=noise)
            layer_loss = sum(tf.cast(tf.reduce_sum(x), tf.float32) for x in self._model.losses)
        for variable in self._model.non_trainable_variables:
            value = scope.get_current_value(variable)
            if value is not None and not any(value is substitute for substitute in values):
                variable.assign(value)
        return outputs, layer_loss

    def compile_q_function(
        self, sources: Sequence[tf.Variable] = (), has_noise: bool = False
    ) -> CompiledFunction:
        """Compiles observation arrays to Q-values, with `sources` or else the online weights.

        With `has_noise`, a seed `(2,)` follows the arrays.
        """

        def compute_q_values(outputs: QNetworkOutputs) -> tf.Tensor:
            return self._convert_to_reward_units(outputs.q_values, outputs.baseline)

        return self._compile_inference(compute_q_values, sources, has_noise)

    def compile_distribution_function(self) -> CompiledFunction:
        """Compiles observation arrays to `(batch, 2, actions, atoms)`: support, probabilities."""

        def compute_distribution(outputs: QNetworkOutputs) -> tf.Tensor:
            baseline = None if outputs.baseline is None else outputs.baseline[..., None]
            # Quantiles may cross. They are equally likely, so only they need sorting.
            support = self._convert_to_reward_units(tf.sort(outputs.support), baseline)
            return tf.stack([tf.cast(support, tf.float32), tf.nn.softmax(outputs.logits)], axis=1)

        return self._compile_inference(compute_distribution, (), has_noise=False)

    def _convert_to_reward_units(self, values: tf.Tensor, baseline: tf.Tensor | None) -> tf.Tensor:
        """Computes in float64, so that a large offset does not round the gaps."""
        if baseline is None:
            return values
        values, scale, baseline = (
            tf.cast(x, tf.float64) for x in (values, self.q_network.scale, baseline)
        )
        return scale * values + baseline

    def _compile_inference(
        self,
        select_output: Callable[[QNetworkOutputs], tf.Tensor],
        sources: Sequence[tf.Variable],
        has_noise: bool,
    ) -> CompiledFunction:
        sources = sources or [weight.value for weight in self.weights]

        def run_inference(arrays: list[tf.Tensor], seed: tf.Tensor | None) -> tf.Tensor:
            noise = None if seed is None else create_noise(tf.ensure_shape(seed, [2]), group_size=1)
            return select_output(
                self.predict(self.encode(arrays), self.read_weights(sources), noise)
            )

        with self.use_precision():
            return CompiledFunction(
                run_inference,
                self.spec.generate_examples(1),
                np.zeros(2, np.int32) if has_noise else None,
                xla=self.execution.compiler == "xla",
                variables=[*sources, *(weight.value for weight in self.q_network.statistics)],
                cache_key=(select_output.__name__, *self.cache_key, *(x.dtype for x in sources)),
            )
