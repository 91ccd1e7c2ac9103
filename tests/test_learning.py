import itertools

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

from keras_duel import Agent, DivergedError, DuelingQModel
from keras_duel.compilation import execution
from keras_duel.compilation.network import NetworkRunner
from tests.environments import ConstantEnv, ContextualBanditEnv, FaultInjectionWrapper
from tests.support import (
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    run_python,
    train_small_agent,
)

# A deterministic MDP in which the best first reward is not on the best path. State 4 is the end.
NEXT = np.array([[4, 1], [0, 2], [3, 4], [4, 1]])
REWARD = np.array([[0.3, 0], [0.1, -0.1], [0, 0.5], [1, 0]])


def compute_optimal_q(gamma):
    q_values = np.zeros((5, 2))
    for _ in range(200):
        q_values[:4] = REWARD + gamma * q_values.max(axis=1)[NEXT]
    return q_values[:4]


@pytest.mark.parametrize(
    ("dueling", "double", "prioritization", "n_steps"),
    list(itertools.product([False, True], [False, True], [None, "proportional", "rank"], [1, 3])),
)
def test_all_switch_combinations_converge_to_q_star(
    tmp_path, dueling, double, prioritization, n_steps
):
    """Episodes start with each state and action, then are greedy: n-step has no bias there."""
    agent = Agent.from_spaces(
        spaces.Discrete(4),
        spaces.Discrete(2),
        dueling=dueling,
        double=double,
        n_steps=n_steps,
        **{"prioritized": True, "prioritization": prioritization} if prioritization else {},
        **{"gamma": 0.8, "batch_size": 32, "buffer_size": 120, "learning_starts": 0, "seed": 0},
        **{"hidden_units": (16,), "stream_units": 16, "learning_rate": 5e-3},
        **{"total_steps": 8_000, "target_update_interval": 128},
    )
    for _ in range(70):
        policy = agent.act(np.arange(4))
        for state, action in itertools.product(range(4), range(2)):
            for time in range(4):
                after = NEXT[state, action]
                agent.observe(
                    state, action, REWARD[state, action], after % 4, after == 4, time == 3
                )
                if after == 4:
                    break
                state, action = after, policy[after]
        agent.update(32)
    np.testing.assert_allclose(agent.q_values(np.arange(4)), compute_optimal_q(0.8), atol=0.02)
    agent.save(tmp_path / "agent")
    assert_arrays_equal(get_state_arrays(Agent.load(tmp_path / "agent")), get_state_arrays(agent))
    assert agent.export(tmp_path / "export").max_q_error < 1e-5


@pytest.mark.parametrize("double", [False, True])
def test_update_matches_numpy_reference(double):
    """A linear model and SGD, with a clip that bites, priorities and a soft target."""
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    online, target = np.float32([[1, 2], [3, -1]]), np.float32([[4, 0], [0, 1]])
    agent = Agent.from_spaces(
        spaces.Box(-9, 9, (2,)),
        spaces.Discrete(2),
        model=model,
        optimizer=keras.optimizers.SGD(0.1),
        conservative=False,
        **{
            "double": double,
            "gamma": 0.5,
            "batch_size": 4,
            "max_grad_norm": 0.5,
            "huber_delta": 1.0,
            "tau": 0.25,
        },
        **{"prioritized": True, "target_update_interval": 1, "train_interval": 1},
    )
    before, after = np.float32([1, 2]), np.float32([1, 0])
    agent.observe(before, 1, 3.0, after, False, True)
    agent.update()
    model.set_weights([online])
    agent._state.target_network.weights[0].assign(target)
    logs = agent.update()

    error = 3 + 0.5 * (0 if double else 4) - before @ online[:, 1]
    gradient = -np.outer(before, [0, 1])
    expected = online - 0.1 * gradient * 0.5 / np.linalg.norm(gradient)
    np.testing.assert_allclose(model.get_weights()[0], expected, rtol=1e-6)
    np.testing.assert_allclose(
        agent._state.target_network.weights[0], target + (expected - target) / 4, rtol=1e-6
    )
    assert logs == pytest.approx(
        {"loss": error - 0.5, "mean_q": 0, "td_error": error, "grad_norm": 5**0.5}
    )
    assert agent._state.replay.get_arrays()["errors"].max() == error


def test_priorities_equal_unweighted_td_errors():
    agent = train_small_agent(steps=900, prioritized=True, priority_beta=1.0, n_steps=1, gamma=0.0)
    replay = agent._state.replay
    drawn, sample = [], replay.sample
    replay.sample = lambda *arguments: drawn.append(sample(*arguments)) or drawn[-1]
    before = agent.model.get_weights()
    agent.update()
    agent.model.set_weights(before)
    indices, batch = drawn[0]
    q_values = agent.q_values(batch.observations[0][0])[np.arange(16), batch.actions[0]]
    assert batch.weights.min() < 0.9
    np.testing.assert_allclose(
        replay.get_arrays()["errors"][indices[0]], abs(1 - q_values), atol=1e-5
    )


@pytest.mark.parametrize(("terminated", "expected"), [(False, 10), (True, 1 / 0.28)])
def test_truncation_bootstraps_unless_also_terminated(terminated, expected):
    """With an ending at one step in five, Q = 1 + 0.9 * 0.8 * Q."""
    agent = train_small_agent(
        ConstantEnv(5, terminated, truncated=True),
        **{"gamma": 0.9, "n_steps": 1, "target_update_interval": 32},
        **{"total_steps": 8_000, "learning_rate": 0.01, "batch_size": 64},
    )
    assert agent.q_values([1.0]).mean() == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_counts_sum_over_all_environments(num_envs):
    agent = train_small_agent(
        steps=12_000,
        num_envs=num_envs,
        **{"learning_starts": 0, "target_update_interval": 1_000, "log_interval": 5_000},
        **{"train_interval": 20, "gradient_steps": 3},
    )
    assert (agent.steps, agent.updates, agent._state.progress.target_updates) == (12_000, 1_800, 12)


def test_next_step_resets_are_not_counted_as_steps():
    agent = train_small_agent(gym.make_vec("CartPole-v1", 8), steps=1_000)
    assert 1_000 <= agent.steps < 1_008 and len(agent._state.replay) == agent.steps
    assert agent.updates == (agent.steps - 100) // 4


def test_updates_exceeding_group_size_all_run():
    agent = train_small_agent(steps=300, num_envs=1, train_interval=100, gradient_steps=700)
    assert agent.updates == int(agent._state.optimizer.keras_optimizer.iterations) == 1_400


def test_target_network_copies_batch_norm_state():
    layers = keras.layers
    torso = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)])
    settings = {"num_envs": 8, "learning_starts": 256, "target_update_interval": 512}
    agent = train_small_agent(model=DuelingQModel(2, torso), steps=512, **settings)
    moving_mean = torso.layers[1].moving_mean
    network = agent._runtime.learner.step.network
    copied = [variable.numpy() for variable in agent._state.target_network.weights]
    assert np.abs(moving_mean).max() > 0 and any(w is moving_mean for w in network.weights)
    np.testing.assert_equal(copied, [weight.numpy() for weight in network.weights])

    mean_at_copy = moving_mean.numpy()
    agent.fit(256, verbose=0)
    np.testing.assert_equal(
        [variable.numpy() for variable in agent._state.target_network.weights], copied
    )
    assert not np.array_equal(moving_mean.numpy(), mean_at_copy)
    np.testing.assert_array_equal(agent.q_values(np.ones(4)), agent.q_values(np.ones(4)))


def test_regularizers_and_frozen_layers_are_respected():
    frozen = keras.layers.Dense(8, trainable=False)
    decayed = keras.layers.Dense(8, kernel_regularizer=keras.regularizers.L2(100.0))
    agent = create_small_agent(
        model=DuelingQModel(2, keras.Sequential([frozen, decayed])), learning_rate=0.02
    )
    before = frozen.get_weights()
    agent.fit(verbose=0)
    np.testing.assert_equal(frozen.get_weights(), before)
    assert np.abs(decayed.kernel).max() < 0.02


@pytest.mark.parametrize(
    "settings", [{}, {"prioritized": True, "prioritization": "rank", "tau": 0.1, "frame_stack": 2}]
)
def test_splitting_fit_evaluating_and_saving_preserve_run(tmp_path, settings):
    uninterrupted, split = (
        train_small_agent(steps=1_200, **settings),
        create_small_agent(**settings),
    )
    for steps in 40, 60, 20, 600, 0, 480:
        split.fit(steps, verbose=0)
        split.evaluate(1)
        split.save(tmp_path)
    assert_arrays_equal(get_state_arrays(split), get_state_arrays(uninterrupted))


SEEDED = """
import hashlib, sys, random, numpy as np
from tests.support import create_small_agent
from keras_duel.analysis.video import record_episode
from pathlib import Path
np.random.seed(len(sys.argv)); random.seed(len(sys.argv))
agent = create_small_agent(eval_interval=300 if sys.argv[1:] else 0)
agent.fit(496, verbose=0)
if sys.argv[1:]:
    record_episode(agent.make_env(render_mode="rgb_array"), agent.act, Path(sys.argv[1]), 0, 5)
agent.fit(verbose=0)
print(hashlib.sha256(b"".join(w.tobytes() for w in agent.model.get_weights())).hexdigest())
"""


def test_seed_gives_identical_weights_across_processes(tmp_path):
    plain, recorded = run_python(SEEDED), run_python(SEEDED, tmp_path / "a.gif")
    assert plain.split()[-1] == recorded.split()[-1]


def test_different_seeds_give_different_weights():
    first, second = (create_small_agent(seed=seed).model.trainable_weights[0] for seed in (1, None))
    assert not np.array_equal(first, second)


def test_functions_are_not_retraced(monkeypatch):
    agent = train_small_agent(steps=300, prioritized=True)
    agent.act(np.zeros(4))
    monkeypatch.setattr(NetworkRunner, "predict", lambda *_: pytest.fail("traced again"))
    agent.fit(704, verbose=0)
    agent.update(5)
    for rows in 1, 3, 100, 5_000:
        assert agent.act(np.zeros((rows, 4)), epsilon=0.1).shape == (rows,)


GROWTH = """
import psutil
from tests.support import create_small_agent
settings = {"prioritized": True, "prioritization": "rank", "train_interval": 16}
agent = create_small_agent(**settings, log_interval=2_000)
agent.fit(20_000, verbose=0)
before = psutil.Process().memory_info().rss
agent.fit(100_000, verbose=0)
print(psutil.Process().memory_info().rss - before)
"""


def test_memory_is_constant_once_replay_is_full():
    assert int(run_python(GROWTH)) < 20e6


def test_batched_q_values_match_model():
    agent = train_small_agent(steps=200)
    observations = np.random.default_rng(0).normal(size=(4_100, 4)).astype("float32")
    np.testing.assert_allclose(agent.q_values(observations), agent.model(observations), atol=1e-5)
    assert agent.q_values(observations[:0]).shape == (0, 2)


class NumPyLayer(keras.Layer):
    def call(self, x):
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(np.tanh, [x], x.dtype, stateful=False), x.shape)


def test_op_unsupported_by_xla_falls_back():
    torso = keras.Sequential([NumPyLayer(), keras.layers.Dense(8)])
    agent = train_small_agent(
        ContextualBanditEnv(spaces.Box(-1, 1, (3,))),
        model=DuelingQModel(3, torso),
        learning_rate=0.01,
    )
    assert (
        agent._runtime.learner.step.network.execution.compiler == "none"
        and agent.evaluate(10).mean == 1
    )


@pytest.mark.parametrize("optimizer", ["sgd", "centered_rmsprop", "adamw", keras.optimizers.Lion])
def test_keras_optimizers_use_xla(optimizer):
    optimizer = optimizer if isinstance(optimizer, str) else optimizer(3e-3)
    rate = (
        {"learning_rate": 0.1 if optimizer == "sgd" else 3e-3} if isinstance(optimizer, str) else {}
    )
    agent = train_small_agent(ContextualBanditEnv(spaces.Discrete(2)), optimizer=optimizer, **rate)
    assert (
        agent._runtime.learner.step.network.execution == ("xla", "float32")
        and agent.evaluate(10).mean == 1
    )


def test_bfloat16_selection_rule(monkeypatch):
    def chosen(space):
        agent = create_small_agent(ContextualBanditEnv(space), buffer_size=100)
        return execution.select_execution(
            agent._state.q_network, agent._state.env_spec.observations, "auto"
        )

    image = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert chosen(image) == ("hybrid", "float32")
    monkeypatch.setattr(execution, "_supports_bfloat16", lambda gpus: True)
    assert chosen(image) == ("hybrid", "mixed_bfloat16")
    assert chosen(spaces.Box(0, 1, (10, 10))) == ("hybrid", "float32")
    assert chosen(spaces.Box(0, 1, (10,))) == ("xla", "float32")


def test_divergence_raises_and_preserves_checkpoint(tmp_path):
    env = FaultInjectionWrapper(ConstantEnv(5), 500, lambda o, r, *rest: (o, 3e38, *rest))
    agent = create_small_agent(env, checkpoint_interval=200, eval_interval=0, batch_size=512)
    with pytest.raises(DivergedError, match="diverged near step"):
        agent.fit(run_dir=tmp_path, verbose=0)
    loaded = Agent.load(tmp_path)
    assert loaded.steps in (400, 600) and np.isfinite(loaded.q_values([1.0])).all()
