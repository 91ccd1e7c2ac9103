"""Noisy layers, the Munchausen target and random shifts, alone and with the other parts."""

from types import SimpleNamespace

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import keras_duel as kd
from keras_duel.learners.augmentation import RandomShift
from keras_duel.losses.munchausen import MunchausenTarget
from keras_duel.networks.features import Feature
from keras_duel.networks.heads import QNetworkOutputs
from keras_duel.networks.noisy_dense import NoisyDense
from tests.support import assert_arrays_equal, create_small_agent, get_state_arrays


def test_noisy_layer_matches_hand_worked_value():
    layer = NoisyDense(1)
    layer.build((None, 2))
    np.testing.assert_allclose(layer.kernel_sigma, np.full((2, 1), 0.5 / 2**0.5))
    layer.set_weights(list(map(np.array, ([[1], [2]], [3], [[0.5], [0.25]], [1]))))
    inputs = np.float32([[1, 4]] * 4)
    np.testing.assert_allclose(layer(inputs), [[12]] * 4)
    # The factors are (2, -1) and 3 for the first two rows, and (0, 1) and -1 for the others.
    outputs = layer(inputs, samples=tf.constant([[4.0, -1, 9], [0, 1, -1]]))
    np.testing.assert_allclose(outputs[:, 0], [12 + 3 * (1 - 1 + 1)] * 2 + [12 - (1 + 1)] * 2)


def test_noise_differs_between_passes_and_updates_and_is_absent_from_inference():
    seen = []

    def record_passes(batch, outputs):
        names = "online", "online_next", "target", "target_next"
        values = tf.stack([getattr(outputs, name).q_values[:, 0] for name in names])
        with tf.control_dependencies([tf.numpy_function(seen.append, [values], [])]):
            return tf.zeros_like(batch.rewards)

    loss, space = kd.TDLoss(regularizer=record_passes), spaces.Discrete(2)
    settings = {"learning_rate": 1e-12, "batch_size": 4, "conservative": False, "seed": 0}
    agent = kd.Agent.from_spaces(space, space, loss=loss, noisy_nets=True, **settings)
    agent.observe(0, 0, 1, 0, False, True)
    agent.update(8)
    # Every row is the same transition, and the weights stay as they are.
    values = np.array(seen)
    np.testing.assert_allclose(np.ptp(values, axis=2), np.zeros((8, 4)), atol=1e-6)
    assert len(np.unique(values[..., 0].round(6))) == 32
    observations = np.array([0, 0])
    assert np.ptp(agent.model(observations, training=True), axis=0).all()
    np.testing.assert_allclose(agent.q_values([0, 0]), [agent.model(observations)[0]] * 2, 1e-5)


def test_noise_explores_without_random_actions():
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 0}
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), np.zeros_like, None)
    agent = create_small_agent(env, noisy_nets=True, train_interval=1_000, **greedy)
    agent.fit(200, verbose=0)
    storage = agent._state.replay.storage
    assert 0.05 < storage.actions[storage.get_reward_indices()].mean() < 0.95


def test_munchausen_target_matches_hand_worked_value():
    log_3 = 0.03 * np.log(3)
    target = tf.constant([[0, log_3, 50], [0, 5, 0]], "float32")
    target_next = tf.constant([[1, 1, 50], [log_3, 0, -9]], "float32")
    masks = tf.constant([[True, True, False], [True] * 3])
    batch = SimpleNamespace(actions=tf.constant([0, 0]), masks=masks, next_masks=masks)
    batch.rewards, batch.discounts = tf.constant([1.0, 2.0]), tf.constant([0.5, 0.0])
    outputs = SimpleNamespace(
        target=QNetworkOutputs(target), target_next=QNetworkOutputs(target_next)
    )
    rewards, next_policy = MunchausenTarget()(batch, outputs)
    first = 1 + 0.9 * 0.03 * np.log(1 / 4) + 0.5 * 0.03 * np.log(2)
    np.testing.assert_allclose(rewards, [first, 2 - 0.9], 1e-5)
    np.testing.assert_allclose(next_policy, [[0.5, 0.5, 0], [0.75, 0.25, 0]], atol=1e-6)


@pytest.mark.parametrize("head_type", ["scalar", "quantile", "categorical"])
def test_munchausen_keeps_the_best_value_with_corrected_n_step_returns(head_type):
    """Random actions pay 1,000 or 400 in one state. The bonus must not inflate the correction."""
    settings = {"gamma": 0.5, "conservative": False, "learning_starts": 0, "total_steps": 4_096}
    settings |= {"target_update_interval": 64, "stream_units": 16, "learning_rate": 0.01, "seed": 0}
    space = spaces.Discrete(2)
    agent = kd.Agent.from_spaces(space, space, munchausen=True, head_type=head_type, **settings)
    actions, zeros = np.random.default_rng(0).integers(2, size=2_000), np.zeros(2_000, int)
    # Episodes of unequal length keep the rewards uncentred, at a scale of their median.
    agent.observe(zeros, actions, 400 + 600 * actions, zeros, zeros == 1, zeros == 1)
    agent.observe(1, 0, 0, 1, True, False)
    agent.update(1_024)
    scale = float(agent.model.value_scale.scale.numpy())
    np.testing.assert_allclose(agent.q_values(0), [1_400 - 0.9 * scale, 2_000], atol=100)


@pytest.mark.parametrize(("layout", "is_encoded"), [("khw", False), ("hwc", True)])
def test_shift_moves_only_images_and_repeats_their_edges(layout, is_encoded):
    image, vector = np.random.default_rng(0).random((2, 5, 5, 5), "f4"), np.arange(10).reshape(2, 5)
    features = [Feature(("image",), (5, 5, 5), "khw"), Feature(("vector",), (5,))]
    shift = RandomShift.from_features(1, features, is_encoded)
    padded = np.pad(image, [(0, 0), *[(int(x in "hw"),) * 2 for x in layout]], "edge")
    axes = [layout.index(axis) + 1 for axis in "hw"]
    crops = [
        padded.take(range(y, y + 5), axes[0]).take(range(x, x + 5), axes[1])
        for y, x in np.ndindex(3, 3)
    ]
    found = set()
    for seed in range(60):
        result = shift({"image": image, "vector": vector}, tf.constant([seed, 0]))
        np.testing.assert_array_equal(result["vector"], vector)
        found.add([np.array_equal(result["image"], crop) for crop in crops].index(True))
    assert len(found) == 9


def test_shift_applies_to_training_and_not_to_inference():
    """The model is linear, so only the pixels that it has trained on get a weight."""
    inputs = keras.Input((9, 9, 1), dtype="uint8")
    pixels = keras.layers.Flatten()(keras.ops.cast(inputs, "float32") / 255)
    model = keras.Model(inputs, keras.layers.Dense(2, kernel_initializer="zeros")(pixels))
    space, image = spaces.Box(0, 255, (9, 9, 1), np.uint8), np.zeros((9, 9, 1), np.uint8)
    agent = kd.Agent.from_spaces(
        space, spaces.Discrete(2), model=model, random_shift_pixels=2, conservative=False, seed=0
    )
    image[4, 4] = 255
    agent.observe(image, 0, 1, image, True, False)
    agent.update(256)
    is_trained = model.get_weights()[0][:, 0].reshape(9, 9) != 0
    np.testing.assert_array_equal(is_trained, np.pad(np.ones((5, 5), bool), 2))
    np.testing.assert_allclose(agent.q_values(image), model(image[None])[0], 1e-5)


def test_all_parts_together_give_one_run_however_it_is_split(tmp_path):
    settings = {"head_type": "categorical", "noisy_nets": True, "munchausen": True}
    settings |= {"random_shift_pixels": 1, "prioritized": True, "num_envs": 4, "total_steps": 400}
    agents = [create_small_agent("benchmarks.tasks:RgbCatch-v0", **settings) for _ in range(2)]
    agents[0].fit(verbose=0)
    agents[1].fit(180, run_dir=tmp_path, verbose=0)
    agents[1].fit(verbose=0)
    assert agents[0].updates > 10
    assert_arrays_equal(get_state_arrays(agents[0]), get_state_arrays(agents[1]))
    assert_arrays_equal(get_state_arrays(agents[0]), get_state_arrays(kd.Agent.load(tmp_path)))


def test_rainbow_preset_has_the_published_network():
    agent = kd.Agent("ALE/Pong-v5", "rainbow-2018", buffer_size=1_000)
    support, _ = agent.predict_return_distribution(np.zeros((4, 84, 84), np.uint8))
    np.testing.assert_allclose(support, [np.linspace(-10, 10, 51)] * 6, atol=1e-6)
    stream_count = 2 * (3_136 + 1) * 512 + (512 + 1) * 51 * (1 + 6)
    assert sum(np.prod(x.shape) for x in agent.model.trainable_weights) == 77_984 + 2 * stream_count
    assert agent._state.exploration.compute_exploration_rate(20_000) == 0
