"""The built-in loss against hand-worked values."""

import numpy as np
import pytest
import tensorflow as tf

from keras_duel import Config, TDLoss
from keras_duel.losses.base import NetworkOutputs, gather_action_values
from keras_duel.networks.heads import QNetworkOutputs
from keras_duel.replay.buffer import Batch

ONLINE_NEXT = [[5.0, 1, 0], [0, 0, 9]]
TARGET_NEXT = [[2.0, 100, 3], [50, 7, 4]]


def create_batch(rewards, discounts, next_masks=None):
    rewards, discounts = (tf.constant(x, tf.float32) for x in (rewards, discounts))
    actions, weights = tf.zeros(len(rewards), tf.int32), tf.ones(len(rewards))
    return Batch([], actions, rewards, discounts, [], None, next_masks, weights)


def create_outputs(**q_values):
    return NetworkOutputs(
        value_scale=1.0, **{k: QNetworkOutputs(tf.cast(v, "float32")) for k, v in q_values.items()}
    )


@pytest.mark.parametrize(("double", "expected"), [(False, [51, 14.5]), (True, [2, 3])])
def test_dqn_and_double_dqn_targets(double, expected):
    outputs = create_outputs(
        online=np.zeros((2, 3)), online_next=ONLINE_NEXT, target_next=TARGET_NEXT
    )
    loss = TDLoss().fill_defaults(Config(double=double))
    np.testing.assert_allclose(
        loss(create_batch([1, 2], [0.5, 0.25]), outputs).priorities, expected
    )


def test_target_ignores_masked_actions():
    q_values = [[1.0, 100, 3]]
    outputs = create_outputs(online=np.zeros((1, 3)), online_next=q_values, target_next=q_values)
    assert (
        TDLoss()(create_batch([0], [0.5], tf.constant([[True, False, True]])), outputs).priorities
        == 1.5
    )


def test_huber_loss_is_per_sample_and_its_gradient_is_the_clipped_error():
    q_values, zeros = tf.constant([[0.0], [0.5], [1], [-3]]), np.zeros((4, 1))
    with tf.GradientTape() as tape:
        tape.watch(q_values)
        outputs = create_outputs(online=q_values, online_next=zeros, target_next=zeros)
        loss = TDLoss().fill_defaults(Config(huber_delta=1.0))
        per_sample_loss = loss(create_batch([0] * 4, [0] * 4), outputs).per_sample_loss
    np.testing.assert_allclose(per_sample_loss, [0, 0.125, 0.5, 2.5])
    np.testing.assert_allclose(tape.gradient(per_sample_loss, q_values)[:, 0], [0, 0.5, 1, -1])


def test_regularizer_changes_loss_but_not_priorities():
    outputs = create_outputs(online=[[1.0, 4]], online_next=[[0.0, 0]], target_next=[[0.0, 0]])
    loss = TDLoss(regularizer=lambda batch, outputs: outputs.online.q_values[:, 1])
    result = loss(create_batch([3], [0]), outputs)
    assert (result.per_sample_loss, result.priorities) == (2 + 4, 2)


def test_rank_checks_reject_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match=r"actions must have rank 1.*\(2, 1\)"):
        gather_action_values(tf.zeros((2, 2)), tf.zeros((2, 1), tf.int32))
    outputs = create_outputs(online=ONLINE_NEXT, online_next=ONLINE_NEXT, target_next=TARGET_NEXT)
    loss = TDLoss(target_fn=lambda batch, _: (batch.rewards[:, None], tf.ones((2, 3))))
    with pytest.raises(ValueError, match="rewards must have rank 1"):
        loss(create_batch([1, 2], [1, 1]), outputs)
