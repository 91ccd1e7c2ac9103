"""The faster ways to run a graph give TensorFlow's own results."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_duel import QModel
from keras_duel.compilation.graphs import CompiledFunction
from keras_duel.compilation.numpy_function import NumpyFunction
from keras_duel.compilation.weight_copies import WeightSnapshot
from tests.support import create_small_agent, run_python, train_small_agent
from tests.worker_envs import Dispatch


@pytest.mark.parametrize(("env", "row_count"), [(Dispatch, 300), ("Blackjack-v1", 1)])
def test_numpy_gives_the_q_values_of_the_last_refresh(env, row_count):
    agent = train_small_agent(env, 400, hidden_units=(64, 32))
    snapshot = WeightSnapshot(agent._runtime.learner.step.network, row_count)
    assert isinstance(snapshot._q_function, NumpyFunction)
    arrays = agent._state.env_spec.observations.generate_examples(row_count)
    expected = agent._runtime.policy.compute_q_values(arrays)
    snapshot.refresh()
    agent.update(4)
    actual = snapshot.compute_q_values(arrays, seed=0)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
    assert not np.allclose(actual, agent._runtime.policy.compute_q_values(arrays), 1e-4)


def test_model_with_another_op_acts_in_tensorflow():
    model = QModel(2, keras.layers.Dense(8, "tanh"))
    snapshot = create_small_agent(model=model)._runtime.collector._snapshot
    assert isinstance(snapshot._q_function, CompiledFunction)


def test_onednn_gives_the_gradients_of_eager_execution():
    rng = np.random.default_rng(0)
    images, *kernels = (
        tf.constant(rng.normal(size=shape), "float32")
        for shape in [(3, 21, 19, 4), (4, 4, 4, 8), (3, 3, 8, 5)]
    )

    def compute_gradients(images):
        with tf.GradientTape() as tape:
            tape.watch([images, kernels])
            pooled = tf.nn.max_pool2d(tf.nn.conv2d(images, kernels[0], 2, "VALID"), 2, 2, "SAME")
            loss = tf.reduce_mean(tf.nn.conv2d(pooled, kernels[1], 1, "SAME") ** 2)
        return tape.gradient(loss, [images, *kernels])

    function = CompiledFunction(
        compute_gradients, images.numpy(), xla=False, variables=[], cache_key=(None,)
    )
    for actual, expected in zip(function(images), compute_gradients(images), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_single_environment_does_not_take_the_reference_convolution():
    code = (
        "from tests.support import train_small_agent;"
        "train_small_agent('benchmarks.tasks:RgbCatch-v0', steps=2, num_envs=1)"
    )
    log = run_python(code, ONEDNN_VERBOSE="1")
    if ",convolution," not in log:
        pytest.skip("TensorFlow has no oneDNN on this machine.")
    assert ",convolution,ref" not in log
