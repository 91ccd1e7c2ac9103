"""Further losses and a head, written against `TDLoss` and `QHead`, on the unmodified learner."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from keras_duel import Agent, MLPTorso, QModel, TDLoss
from keras_duel.losses.base import compute_masked_argmax, gather_action_values
from keras_duel.networks.heads import QHead, QNetworkOutputs

GAMMA = 0.5


class CloningHead(QHead):
    """Q-values, and cloning logits in `auxiliary`."""

    float32_layers = ("values", "cloning")

    def build(self, factory, feature_size, units, num_actions):
        self.layers = {
            x: factory.create_dense(feature_size, num_actions) for x in self.float32_layers
        }
        for layer in self.layers.values():
            layer.build((None, feature_size))

    def __call__(self, features, training, noise=None):
        cloning = self.layers["cloning"](features)
        return QNetworkOutputs(self.layers["values"](features), auxiliary={"cloning": cloning})


def compute_batch_constrained_target(batch, outputs):
    probabilities = tf.nn.softmax(outputs.online_next.auxiliary["cloning"])
    is_supported = probabilities > 0.3 * tf.reduce_max(probabilities, axis=1, keepdims=True)
    return batch.rewards, tf.one_hot(
        compute_masked_argmax(outputs.online_next.q_values, is_supported), 2
    )


def compute_fixed_policy_target(batch, outputs):
    return batch.rewards, tf.one_hot(tf.zeros_like(batch.actions), 2)


def compute_cloning_loss(batch, outputs):
    logits = outputs.online.auxiliary["cloning"]
    return tf.nn.sparse_softmax_cross_entropy_with_logits(batch.actions, logits)


def compute_conservative_penalty(batch, outputs):
    q_values = tf.where(batch.masks, outputs.online.q_values, -1e9)
    return tf.reduce_logsumexp(q_values, axis=1) - gather_action_values(q_values, batch.actions)


def train_on_loops(loss, actions, rewards, masked=False):
    """Trains on one state, to which every action returns."""
    model = QModel(2, MLPTorso((16,), seed=0), seed=0)
    model.head = CloningHead()
    settings = {"gamma": GAMMA, "learning_rate": 0.01, "target_update_interval": 64, "seed": 0}
    agent = Agent.from_spaces(
        spaces.Discrete(2),
        spaces.Discrete(2),
        model=model,
        loss=loss,
        masked=masked,
        conservative=False,
        total_steps=4_000,
        learning_starts=0,
        **settings,
    )
    for action, reward in zip(actions, rewards, strict=True):
        agent.observe(
            0, action, reward, 0, False, True, next_action_mask=[1, 1] if masked else None
        )
    agent.update(1_024)
    return agent.q_values(0)


@pytest.mark.parametrize(
    "loss",
    [
        TDLoss(compute_fixed_policy_target),
        TDLoss(compute_batch_constrained_target, regularizer=compute_cloning_loss),
    ],
    ids=["fitted Q evaluation", "batch constrained"],
)
def test_target_can_bootstrap_from_another_policy(loss):
    """Both bootstrap from action 0, although the rare action 1 has the higher reward."""
    q_values = train_on_loops(loss, [0] * 9 + [1], [1] * 9 + [3])
    np.testing.assert_allclose(q_values, [2, 4], atol=0.05)


def test_conservative_regularizer_composes_with_double_target():
    loss = TDLoss(regularizer=compute_conservative_penalty)
    logged, unseen = train_on_loops(loss, [0], [-1], masked=True)
    assert logged == pytest.approx(-2, abs=0.05) and unseen < logged - 3
