"""Distributional heads, against hand-worked losses and problems whose distributions are known."""

import itertools
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

import keras_duel as kd
from keras_duel.losses.base import NetworkOutputs
from keras_duel.losses.categorical import CategoricalLoss, project_onto_support
from keras_duel.losses.quantile import QuantileLoss
from keras_duel.networks.heads import QNetworkOutputs
from tests.support import create_small_agent, train_small_agent
from tests.worker_envs import Dispatch

HEAD_TYPES = "quantile", "categorical"


def create_outputs(support, probabilities):
    support, probabilities = (np.float32([x]) for x in (support, probabilities))
    tensors = (support * probabilities).sum(-1), np.log(probabilities), support
    q_values, logits, support = map(tf.constant, tensors)
    return QNetworkOutputs(q_values, logits=logits, support=support)


def apply_loss(loss, online, target_next):
    """Action 0 has a reward of 1 and a discount of 0.5. The next action is 1."""
    batch = SimpleNamespace(
        actions=tf.constant([0]), discounts=tf.constant([0.5]), conservatism=None
    )
    outputs = NetworkOutputs(online=online, target_next=target_next, value_scale=1.0)
    return loss(batch, outputs, tf.constant([1.0]), tf.constant([[0.0, 1.0]]))


def test_quantile_loss_matches_hand_worked_value():
    online = create_outputs([[0, 3], [9, 9]], [[0.5, 0.5]] * 2)
    result = apply_loss(QuantileLoss(), online, create_outputs([[9, 9], [2, 6]], [[0.5, 0.5]] * 2))
    # The targets are 2 and 4, and the mean is 1.5 too low.
    pinball_loss = (0.25 * 2 + 0.25 * 4 + 0.25 * 1 + 0.75 * 1) / 4
    np.testing.assert_allclose(result.per_sample_loss, [pinball_loss + 1.5**2 / 2], 1e-6)
    np.testing.assert_allclose(result.priorities, [1.5], 1e-6)


def test_categorical_loss_matches_hand_worked_value():
    atoms = [[-2, 0, 4]] * 2
    online = create_outputs(atoms, [[0.25, 0.25, 0.5], [0.8, 0.1, 0.1]])
    target_next = create_outputs(atoms, [[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]])
    result = apply_loss(CategoricalLoss(), online, target_next)
    # The atoms move to 0, 1 and 3, and so give 0.2 + 0.3 + 0.1 to 0, and the rest to 4.
    divergence = 0.6 * np.log(0.6 / 0.25) + 0.4 * np.log(0.4 / 0.5)
    np.testing.assert_allclose(
        [result.per_sample_loss, result.priorities], [[divergence]] * 2, 1e-5
    )
    np.testing.assert_allclose(result.td_errors, [1.6 - 1.5], 1e-4)


def test_projection_matches_interpolation():
    rng = np.random.default_rng(0)
    atoms, returns = np.sort(rng.normal(size=9)), 2 * rng.normal(size=(20, 5))
    probabilities = rng.dirichlet(np.ones(5), 20)
    expected = [(np.interp(returns, atoms, row) * probabilities).sum(axis=1) for row in np.eye(9)]
    actual = project_onto_support(*map(np.float32, (returns, probabilities, atoms)))
    np.testing.assert_allclose(actual, np.transpose(expected), atol=1e-5)


def create_log_agent(**settings):
    options = {"seed": 0, "conservative": False, "total_steps": 8_192, "learning_starts": 0}
    options |= {"gamma": 1.0, "stream_units": 32, "hidden_units": (32,), "learning_rate": 0.01}
    return kd.Agent.from_spaces(spaces.Discrete(5), spaces.Discrete(2), **options | settings)


@pytest.mark.parametrize(
    ("head_type", "dueling", "unit", "offset"),
    [
        ("quantile", True, 1e6, 0),
        ("quantile", False, 1e-4, 50),
        ("categorical", True, 1e-4, 0),
        ("categorical", False, 1e6, 50),
    ],
)
def test_learns_a_binomial_return_in_any_units(head_type, dueling, unit, offset):
    """Each of 4 steps pays 1 with probability 3/4 after action 1, and 1/4 after action 0."""
    agent = create_log_agent(head_type=head_type, dueling=dueling, n_steps=1)
    times = np.arange(4_096) % 4
    actions, samples = np.arange(4_096) // 4 % 2, np.arange(4_096) // 8 % 4
    rewards = unit * (offset + (samples < 1 + 2 * actions))
    agent.observe(times, actions, rewards, times + 1, times == 3, np.zeros(4_096, bool))
    agent.update(2_048)
    support, probabilities = agent.predict_return_distribution(0)
    assert support.shape == probabilities.shape == (2, 51) and (np.diff(support) >= 0).all()
    np.testing.assert_allclose((support * probabilities).sum(axis=1), agent.q_values(0), 1e-4)
    for action, chance in enumerate([0.25, 0.75]):
        expected = np.convolve([1 - chance, chance], stats.binom.pmf(range(4), 3, 0.75))
        returns = support[action] / unit - 4 * offset
        # With an offset, the number of steps left is only estimated.
        error = probabilities[action] @ returns - (chance + 2.25)
        assert abs(error) < 0.06 + 0.02 * offset
        # Predicting only the mean would give about 0.7.
        assert (
            stats.wasserstein_distance(returns - error, range(5), probabilities[action], expected)
            < 0.3
        )


@pytest.mark.parametrize(("head_type", "rate"), [("quantile", 0.03), ("categorical", 0.002)])
def test_rare_large_loss_counts_towards_q(head_type, rate):
    """Action 1 gains 3, and once in 256 times loses 2,048 instead: far beyond every quantile."""
    agent = create_log_agent(head_type=head_type, learning_rate=rate, batch_size=256)
    actions, zeros = np.arange(4_096) % 2, np.zeros(4_096, int)
    rewards = np.where(actions, np.where(np.arange(4_096) % 512 == 1, -2_048, 3), 1)
    agent.observe(zeros, actions, rewards, zeros, zeros == 0, zeros == 1)
    agent.update(2_048)
    np.testing.assert_allclose(agent.q_values(0), [1, (3 * 255 - 2_048) / 256], atol=1.5)


def test_support_follows_rewards_that_grow():
    agent = create_log_agent(head_type="categorical", normalize_rewards=False, total_steps=10**5)
    for state, reward in (0, 2.0), (1, -7e4):
        for action in 0, 1:
            agent.observe(state, action, reward, 4, True, False)
        agent.update(512)
    np.testing.assert_allclose(agent.q_values(1), [-7e4] * 2, 0.02)


@pytest.mark.parametrize(
    ("head_type", "aggregation"), [("quantile", "max"), ("categorical", "mean")]
)
def test_streams_saliency_and_keras_files_follow_q(head_type, aggregation, tmp_path):
    agent = train_small_agent(head_type=head_type, aggregation=aggregation, steps=100)
    agent.update(64)
    observations = np.random.default_rng(0).normal(0, 0.1, (3, 4)).astype("float32")
    q_values, (value, advantage) = agent.q_values(observations), agent.model.streams(observations)
    np.testing.assert_allclose(value + advantage, q_values, 1e-4)
    np.testing.assert_allclose(value[:, 0], getattr(np, aggregation)(q_values, axis=1), 1e-4)
    assert agent.predict_return_distribution(observations)[1].shape == (3, 2, 51)
    step = 1e-4 * np.eye(4, dtype="float32")
    upper, lower = (agent.model.streams(observations[0] + x)[0] for x in (step, -step))
    slopes = np.abs(upper - lower).ravel() / 2e-4
    actual = kd.saliency(agent.model, observations[0], of="value")
    np.testing.assert_allclose(actual, slopes, atol=0.05 * slopes.max())
    agent.model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model(observations), agent.model(observations))


@pytest.mark.parametrize("head_type", HEAD_TYPES)
def test_every_export_acts_as_the_agent_does(head_type, tmp_path):
    settings = {"noisy_nets": True, "stream_layer_norm": head_type == "categorical"}
    agent = create_small_agent(Dispatch, head_type=head_type, learning_starts=300, **settings)
    agent.fit(300, verbose=0)
    agent.update(64)
    observation, info = Dispatch().reset(seed=0)
    forms = [{"path": "model"}, {"path": "p.onnx"}, {"path": "p.tflite"}]
    forms += [{"path": f"{x}.tflite", "target_runtime": x} for x in ("litert_js", "litert_micro")]
    for form in forms:
        report = agent.export(**form | {"path": tmp_path / form["path"]})
        policy = kd.load_policy(report.path)
        np.testing.assert_allclose(policy.q_values(observation), agent.q_values(observation), 1e-4)
        masks = {"action_mask": info["action_mask"]}
        assert policy.act(observation, **masks) == agent.act(observation, **masks)
    for mode in "float16", "int8":
        assert agent.export(tmp_path / f"{mode}.tflite", quantize=mode).action_agreement > 0.8


@pytest.mark.parametrize("head_type", HEAD_TYPES)
def test_logs_keep_the_policy_to_logged_actions(head_type):
    """Action 1 is never logged in state 0. In state 1 it is, and it is better."""
    agent = create_log_agent(head_type=head_type, conservative=None, total_steps=4_096)
    states, actions, rewards = np.tile([[0, 1, 1], [0, 0, 1], [-500, -300, -100]], 100)
    agent.observe(states, actions, rewards, states, states >= 0, states < 0)
    agent.update(1_024)
    assert agent.act([0, 1]).tolist() == [0, 1]
    np.testing.assert_allclose(agent.q_values([0, 1]).max(axis=1), [-500, -100], atol=40)


def test_model_determines_the_head_settings():
    for model_class, head_type in itertools.product((kd.QModel, kd.DuelingQModel), HEAD_TYPES):
        agent = create_small_agent(model=model_class(2, head_type=head_type, num_atoms=7))
        assert (agent.config.head_type, agent.config.num_atoms) == (head_type, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_atoms": 11}, 'head_type is "scalar"'),
        ({"head_type": "quantile", "support_limit": 5}, 'head_type is not "categorical"'),
        ({"head_type": "categorical", "huber_delta": 1}, 'head_type is "categorical"'),
        ({"head_type": "quantile", "model": kd.QModel(2)}, "the model that was given"),
        ({"munchausen": True, "double": True}, "munchausen takes the place"),
        ({"random_shift_pixels": 1}, "no image"),
    ],
)
def test_setting_without_effect_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        kd.Agent("CartPole-v1", **settings)


def test_scalar_head_has_no_distribution():
    with pytest.raises(ValueError, match='needs head_type="quantile" or "categorical"'):
        create_small_agent().predict_return_distribution(np.zeros(4))
