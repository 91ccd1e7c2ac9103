"""Compiles many gradient updates into one call, and keeps bfloat16 casts out of the maths."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from keras_duel.compilation.graphs import CompiledFunction, map_present, supports_xla
from keras_duel.compilation.network import NetworkRunner
from keras_duel.replay.buffer import Batch

type Metrics = dict[str, tf.Tensor]


class UpdateRule(Protocol):
    """The maths of one update."""

    def precompute(self, batch: Batch) -> Any:
        """Runs once for all the batches of a call, concatenated along the first axis."""

    def compute_gradients(
        self, weights: list[tf.Tensor], batch: Batch, precomputed: Any
    ) -> tuple[list[tf.Tensor], tf.Tensor, Metrics]:
        """Returns the gradients, the feedback `(batch, 2)` and metrics of one batch."""

    def apply_gradients(self, gradients: list[tf.Tensor]) -> Metrics:
        """Updates the online weights."""


def compile_update_loop(
    rule: UpdateRule,
    network: NetworkRunner,
    example_batches: Batch,
    variables: Sequence[tf.Variable],
    cache_key: str | None,
) -> CompiledFunction:
    """Returns a function of `(*batches, start, stop)` that runs the updates `start:stop`.

    Its outputs are the feedback `(updates, batch, 2)`, zero outside that range, and a dict with the
    sum of each metric over the updates. A sample's feedback is its priority and its action gap.

    Args:
        rule: The computation of one update.
        network: The online network.
        example_batches: Arrays with the leading axes `(updates, batch)`.
        variables: The variables that `rule` uses besides the network's.
        cache_key: Describes `rule`; see `CompiledFunction`.
    """
    batch_size = example_batches.rewards.shape[1]
    metric_names: list[str] = []

    def cast_bfloat16_weights() -> list[tf.Tensor]:
        weights = filter(network.is_bfloat16_weight, network.weights)
        return [tf.cast(weight.value, tf.bfloat16) for weight in weights]

    def apply_and_cast(gradients: list[tf.Tensor]) -> tuple[Metrics, list[tf.Tensor]]:
        # One function, so that XLA fuses both casts with the optimizer's pass over memory.
        metrics = rule.apply_gradients([tf.cast(gradient, tf.float32) for gradient in gradients])
        return metrics, cast_bfloat16_weights()

    def run_updates(batches: Batch, start: tf.Tensor, stop: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        precomputed = map_present(
            lambda x: tf.reshape(x, (-1, batch_size, *x.shape[1:])),
            rule.precompute(map_present(lambda x: tf.reshape(x, (-1, *x.shape[2:])), batches)),
        )

        def run_update(index: tf.Tensor, casts: Any, all_feedback: Any, history: Any) -> Any:
            remaining = iter(casts)
            weights = [
                next(remaining) if network.is_bfloat16_weight(w) else tf.convert_to_tensor(w.value)
                for w in network.weights
            ]
            inputs = map_present(lambda x: x[index], (batches, precomputed))
            gradients, feedback, metrics = rule.compute_gradients(weights, *inputs)
            optimizer_metrics, casts = apply(gradients)
            metrics |= optimizer_metrics
            metric_names[:] = metrics
            all_feedback = tf.tensor_scatter_nd_update(all_feedback, [[index]], [feedback])
            return index + 1, casts, all_feedback, history.write(index, [*metrics.values()])

        history = tf.TensorArray(tf.float32, size=tf.shape(batches.rewards)[0])
        initial = (
            start,
            cast_bfloat16_weights(),
            tf.zeros((*tf.unstack(tf.shape(batches.rewards)), 2)),
            history,
        )
        *_, feedback, history = tf.while_loop(lambda i, *_: i < stop, run_update, initial)
        sums = tf.unstack(tf.reduce_sum(history.stack(), axis=0), len(metric_names))
        return feedback, dict(zip(metric_names, sums, strict=True))

    with network.use_precision():
        apply = apply_and_cast
        if network.execution.compiler == "hybrid":
            compiled = tf.function(apply_and_cast, jit_compile=True, autograph=False)
            if cache_key or supports_xla(
                compiled, network.select_trainable(network.read_weights())
            ):
                apply = compiled
        return CompiledFunction(
            run_updates,
            example_batches,
            np.int32(0),
            np.int32(0),
            xla=network.execution.compiler == "xla",
            variables=[*network.variables, *variables],
            cache_key=("run_updates", cache_key, *network.cache_key),
        )
