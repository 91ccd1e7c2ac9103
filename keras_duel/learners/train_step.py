"""One gradient update: forward passes, the loss, its gradient and the optimizer step."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_duel.compilation.network import NetworkRunner, create_noise
from keras_duel.compilation.update_loop import Metrics
from keras_duel.learners.augmentation import RandomShift
from keras_duel.learners.metrics import LOG_COLUMNS
from keras_duel.losses.base import (
    LossOutput,
    NetworkOutputs,
    check_rank,
    compute_masked_argmax,
    gather_action_values,
)
from keras_duel.losses.td_loss import TDLoss
from keras_duel.networks.heads import QNetworkOutputs
from keras_duel.networks.noisy_dense import Noise
from keras_duel.replay.buffer import Batch

# Each use of randomness has its own stream. Acting has stream 0.
_SEED_STREAMS = {"online": 1, "online_next": 2, "target": 3, "target_next": 4, "shift": 5}

type Precomputed = tuple[Any, dict[str, QNetworkOutputs]]


@dataclass
class TrainStep:
    """The maths of an update. `compile_update_loop` runs many of them in one call."""

    network: NetworkRunner
    target_weights: list[tf.Variable]
    loss: TDLoss
    optimizer: keras.Optimizer
    augmentation: RandomShift
    batch_size: int
    max_grad_norm: float | None

    def _create_noise(self, batch: Batch, name: str) -> Noise:
        """Each update's rows share one sample, also in a pass over several updates."""
        return create_noise(_derive_seed(batch, name), self.batch_size)

    def _encode_for_training(self, batch: Batch) -> Any:
        encode = self.network.fuse(lambda x, seed: self.augmentation(self.network.encode(x), seed))
        return encode(batch.observations, _derive_seed(batch, "shift"))

    def precompute(self, batch: Batch) -> Precomputed:
        """Runs the target network, which is constant during a call, on all its batches at once."""
        network = self.network
        next_encoded = network.encode(batch.next_observations)
        weights, outputs = network.read_weights(self.target_weights), {}
        if "target_next" in self.loss.required_outputs:
            noise = self._create_noise(batch, "target_next")
            outputs["target_next"] = network.predict(next_encoded, weights, noise)
        if "target" in self.loss.required_outputs:
            noise = self._create_noise(batch, "target")
            outputs["target"] = network.predict(network.encode(batch.observations), weights, noise)
        return next_encoded, outputs

    def compute_gradients(
        self, weights: list[tf.Tensor], batch: Batch, precomputed: Precomputed
    ) -> tuple[list[tf.Tensor], tf.Tensor, Metrics]:
        """Returns the gradients of the weighted loss, each sample's feedback, and metrics."""
        network, (next_encoded, outputs) = self.network, precomputed
        if "online_next" in self.loss.required_outputs:
            noise = self._create_noise(batch, "online_next")
            outputs["online_next"] = network.predict(next_encoded, weights, noise)
        encoded, trainable = self._encode_for_training(batch), network.select_trainable(weights)
        scale = network.q_network.scale
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trainable)
            online, layer_loss = network.train_forward(
                encoded, weights, self._create_noise(batch, "online")
            )
            if perturb := self.loss.perturb_observations:
                outputs["online_perturbed"] = network.predict(perturb(encoded), weights)
            passes = NetworkOutputs(online=online, value_scale=scale, **outputs)
            result = _validate_output(self.loss(batch, passes))
            loss = tf.reduce_mean(batch.weights * result.per_sample_loss) + layer_loss
        gradients = tape.gradient(loss, trainable)
        if all(gradient is None for gradient in gradients):
            raise ValueError("per_sample_loss has no gradient. Compute it from outputs.online.")
        gradients = [
            tf.zeros_like(w) if g is None else g for w, g in zip(trainable, gradients, strict=True)
        ]
        priorities = tf.abs(result.priorities)
        q_values = gather_action_values(online.denormalize(scale).q_values, batch.actions)
        td_errors = priorities if result.td_errors is None else tf.abs(result.td_errors)
        metrics = {"loss": loss, "mean_q": q_values, "td_error": td_errors, **result.metrics}
        means = {name: tf.reduce_mean(tf.cast(x, tf.float32)) for name, x in metrics.items()}
        feedback = tf.stack([priorities, _compute_action_gaps(online.q_values, batch)], axis=1)
        return list(map(tf.convert_to_tensor, gradients)), feedback, means

    def apply_gradients(self, gradients: list[tf.Tensor]) -> Metrics:
        """Clips the global norm and takes the optimizer step."""
        norm = tf.linalg.global_norm(gradients)
        if self.max_grad_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self.max_grad_norm, norm)
        self.optimizer.apply(gradients, self.network.trainable_weights)
        return {"grad_norm": norm}


def _derive_seed(batch: Batch, purpose: str) -> tf.Tensor:
    return tf.stack([batch.seeds[0], _SEED_STREAMS[purpose]])


def _compute_action_gaps(q_values: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Returns how much lower Q is for the action taken than for the best allowed one."""
    best = gather_action_values(q_values, compute_masked_argmax(q_values, batch.masks))
    return tf.nn.relu(best - gather_action_values(q_values, batch.actions))


def _validate_output(result: Any) -> LossOutput:
    if not isinstance(result, tuple):
        raise TypeError(
            "A loss must return TDLoss.Output(per_sample_loss, priorities, metrics). Received: "
            f"{result!r:.200}."
        )
    output = LossOutput(*result)
    check_rank(1, per_sample_loss=output.per_sample_loss, priorities=output.priorities)
    if reserved := output.metrics.keys() & LOG_COLUMNS:
        raise ValueError(f"The metric names {sorted(reserved)} are reserved. Rename them.")
    return output
