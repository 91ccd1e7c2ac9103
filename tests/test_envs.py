import functools
import multiprocessing
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

from keras_duel import Agent
from keras_duel.envs.pool import START, TERMINATED
from tests.environments import ConstantEnv, CopyingScriptedEnv, FaultInjectionWrapper, ScriptedEnv
from tests.support import (
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    run_python,
    train_small_agent,
)

LENGTHS = 2, 3, 5


def list_transitions(agent):
    storage = agent._state.replay.storage
    indices = np.flatnonzero(storage.valid_mask)
    _, rewards, discounts, ends = storage.compute_nstep_return(indices, 1, 0.5)
    columns = (
        storage.get_observations(indices)[0],
        rewards,
        discounts,
        storage.get_observations(ends)[0],
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def run_reference_loop(env, steps):
    before, actual = env.reset(seed=0)[0].tolist(), []
    for _ in range(steps):
        after, reward, terminated, truncated, _ = env.step(0)
        actual.append((before, reward, 0 if terminated else 0.5, after.tolist()))
        before = (env.reset()[0] if terminated or truncated else after).tolist()
    return actual


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [(None, None), *((kind, m) for kind in (SyncVectorEnv, AsyncVectorEnv) for m in AutoresetMode)],
)
def test_autoreset_modes_match_reference_loop(kind, mode, stack):
    makers = [functools.partial(CopyingScriptedEnv, length) for length in LENGTHS]
    lengths = iter(LENGTHS)
    env = (
        kind(makers, copy=False, autoreset_mode=mode)
        if kind
        else lambda: ScriptedEnv(next(lengths))
    )
    actual = list_transitions(train_small_agent(env, steps=60, num_envs=3, frame_stack=stack))
    assert len(actual) >= 60
    for make, length in zip(makers, LENGTHS, strict=True):
        own = [t for t in actual if np.ravel(t[0])[-1] == length]
        reference = FrameStackObservation(make(), stack) if stack > 1 else make()
        assert len(own) > 12 and own == run_reference_loop(reference, len(own))
    if kind:
        env.close()


@pytest.mark.parametrize("padding", ["zero", "reset"])
def test_frame_stack_wrapper_is_unwrapped_and_reproduced(padding):
    def make():
        return FrameStackObservation(gym.make("CartPole-v1"), 3, padding_type=padding)

    agent = create_small_agent(make, num_envs=1)
    assert agent._state.replay.storage.frames[0].shape[1:] == (4,)
    pool, own, created = agent._runtime.collector.pool, make(), agent.make_env()
    pool.reset(7)
    expected = own.reset(seed=7)[0]
    np.testing.assert_array_equal(created.reset(seed=7)[0], expected)
    for _ in range(40):
        np.testing.assert_array_equal(pool.observations[0][0], expected)
        pool.send(np.array([1]))
        events = pool.recv().events.tolist()
        expected, _, terminated, _, _ = own.step(1)
        assert terminated == (events == [TERMINATED, START])
        expected = own.reset()[0] if terminated else expected
    assert agent.evaluate(1, env=created).mean > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, r, *rest: (o, np.nan, *rest), "reward must be finite"),
        (lambda o, *rest: (o * np.nan, *rest), "observation must be finite"),
    ],
)
@pytest.mark.parametrize("vector", [False, True])
def test_nan_error_names_environment_and_step(change, message, vector):
    envs = [ConstantEnv(), FaultInjectionWrapper(ConstantEnv(), 4, change)]
    remaining = iter(envs)
    agent = create_small_agent(
        SyncVectorEnv([remaining.__next__] * 2) if vector else remaining.__next__, num_envs=2
    )
    with pytest.raises(ValueError, match=f"Environment 1, step 7: (the )?{message}"):
        agent.fit(verbose=0)
    assert envs[1].count == 4
    agent.fit(verbose=0)
    assert np.isfinite(agent.q_values([1.0])).all()


def test_legacy_apis_raise_clear_errors():
    with pytest.raises(ValueError, match=r"step\(\) returned.*shimmy"):
        train_small_agent(
            FaultInjectionWrapper(ConstantEnv(), 1, lambda o, r, done, _, info: (o, r, done, info))
        )
    with pytest.raises(TypeError, match="gymnasium.Env.*shimmy"):
        Agent(object())
    with pytest.raises(TypeError, match="Keras 3 model.*tf_keras"):
        Agent("CartPole-v1", model=object())
    with pytest.raises(ValueError, match="Did you mean: `CartPole`"):
        Agent("Cartpole-v1")
    code = (
        "import keras_duel as kd\ntry: kd.Agent('CartPole-v1')\nexcept RuntimeError as e: print(e)"
    )
    assert "KERAS_BACKEND=tensorflow" in run_python(code, KERAS_BACKEND="jax")


def test_factory_returning_same_instance_is_rejected():
    env = ConstantEnv()
    with pytest.raises(ValueError, match="same twice"):
        train_small_agent(lambda: env)


def test_env_kwargs_reach_environment():
    agent = create_small_agent("FrozenLake-v1", env_kwargs={"map_name": "8x8"})
    assert agent.make_env().observation_space.n == 64
    assert agent.evaluate(1).protocol["env_kwargs"] == {"map_name": "8x8"}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluate_does_not_overweight_short_episodes(mode):
    env = SyncVectorEnv([lambda: ConstantEnv(1), lambda: ConstantEnv(100)], autoreset_mode=mode)
    evaluation = create_small_agent(env).evaluate(10)
    assert (evaluation.mean, evaluation.lengths.mean(), evaluation.truncated) == (50.5, 50.5, 0)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "ALE/SpaceInvaders-v5"])
def test_evaluate_seed_is_independent_of_history(env_id):
    agent = create_small_agent(env_id, eval_epsilon=1.0)
    first, other, again = (agent.evaluate(2, seed=seed).lengths.tolist() for seed in (1, 2, 1))
    assert first == again != other


def test_evaluate_stops_endless_episode_without_score(monkeypatch):
    monkeypatch.setattr("keras_duel.analysis.evaluation.SAFETY_STEP_LIMIT", 500)
    with pytest.warns(UserWarning, match="had not ended after 500 steps.*eval_max_steps"):
        evaluation = create_small_agent(ConstantEnv).evaluate(2)
    assert np.isnan(evaluation.returns).all() and "no score" in str(evaluation)
    assert evaluation.to_json()["mean"] is None and evaluation.unfinished == 2
    evaluation = create_small_agent(ConstantEnv, eval_max_steps=500).evaluate(2)
    assert evaluation.returns.tolist() == [500] * 2 and "2 cut" in str(evaluation)


def test_evaluate_on_factory_preserves_training():
    plain, evaluated = (
        train_small_agent(lambda: gym.make("CartPole-v1"), steps=210) for _ in range(2)
    )
    assert evaluated.evaluate(3).returns.tolist() == evaluated.evaluate(3).returns.tolist()
    for agent in plain, evaluated:
        agent.fit(100, verbose=0)
    assert_arrays_equal(get_state_arrays(plain), get_state_arrays(evaluated))


@pytest.mark.parametrize("handle", [threading.Lock, multiprocessing.Pipe])
def test_evaluate_on_uncopyable_instance_truncates_episode(handle):
    env = ScriptedEnv(5)
    env.handle = handle()
    agent = train_small_agent(env, steps=3)
    assert agent.evaluate(2).returns.tolist() == [15, 15]
    agent.fit(2, verbose=0)
    assert list_transitions(agent) == run_reference_loop(ScriptedEnv(5), 3) + run_reference_loop(
        ScriptedEnv(5), 2
    )


@pytest.mark.parametrize(
    "space",
    [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)],
)
def test_variable_size_spaces_are_rejected(space):
    with pytest.raises(ValueError, match="TransformObservation"):
        Agent.from_spaces(spaces.Dict(inner=space), spaces.Discrete(2))


def test_continuous_and_oversized_spaces_are_rejected():
    with pytest.raises(ValueError, match="DiscretizeAction"):
        Agent("Pendulum-v1")
    with pytest.raises(ValueError, match="4,096"):
        Agent.from_spaces(spaces.Discrete(2), spaces.MultiBinary(100))
    with pytest.raises(ValueError, match="100,000"):
        Agent.from_spaces(spaces.Discrete(10**12), spaces.Discrete(2))
    with pytest.raises(MemoryError, match=r"needs 13\d+\.\d GiB"):
        Agent("ALE/Pong-v5", buffer_size=2 * 10**9)
