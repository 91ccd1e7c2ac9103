"""Each kind of space learns, reloads, acts and exports."""

import numpy as np
import pytest
from gymnasium import spaces

import keras_duel as kd
from tests.environments import ContextualBanditEnv
from tests.support import create_small_agent, train_small_agent

NESTED = spaces.Dict(
    {
        "Arm Joints": spaces.Box(-1, 1, (2,)),
        "more": spaces.Tuple((spaces.Discrete(3), spaces.Dict(bits=spaces.MultiBinary(2)))),
    }
)
CASES = {
    "raw units": (spaces.Box(101_000, 101_300, (3,), np.float64), None),
    "tiny units": (spaces.Box(0, 1e-5, (3,)), None),
    "scalar": (spaces.Box(-5, 5, ()), None),
    "integer matrix": (spaces.Box(-300, 300, (2, 3), np.int16), None),
    "booleans": (spaces.Box(0, 1, (6,), bool), None),
    "grid": (spaces.Box(0, 3, (10, 10), np.int64), None),
    "sensor grid": (spaces.Box(200, 200.1, (3, 4, 2)), None),
    "rgb": (spaces.Box(0, 255, (36, 40, 3), np.uint8), None),
    "offset discrete": (spaces.Discrete(4, start=-2), spaces.Discrete(3, start=-1)),
    "multi-discrete": (
        spaces.MultiDiscrete([[3, 2], [2, 4]]),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
    ),
    "multi-binary": (spaces.MultiBinary((2, 3)), spaces.MultiBinary(2)),
    "tuple": (spaces.Tuple((spaces.Discrete(3), spaces.Box(0, 1, (2,)))), None),
    "nested": (NESTED, None),
}


@pytest.mark.parametrize(
    ("case", "stack"), [*((case, 1) for case in CASES), ("nested", 2), ("rgb", 2)]
)
def test_space_trains_reloads_and_exports(tmp_path, case, stack):
    env = ContextualBanditEnv(*CASES[case])
    train_small_agent(env, learning_rate=3e-3, frame_stack=stack, learning_starts=100).save(
        tmp_path / "a"
    )
    agent = kd.Agent.load(tmp_path / "a", env=env)
    assert agent.evaluate(12).mean == 1

    eval_env = agent.make_env()
    observations = [eval_env.reset(seed=seed)[0] for seed in range(4)]
    actions = [agent.act(observation) for observation in observations]
    assert all(env.action_space.contains(action) for action in actions)
    np.testing.assert_array_equal(agent.act(observations), actions)
    for name in "saved_model", "policy.tflite":
        assert agent.export(tmp_path / name).max_q_error < 1e-4
        assert kd.evaluate_export(tmp_path / name, 12, env=env).mean == 1


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 255, (10, 10), np.uint8), np.ones((10, 10)), "must be uint8.*float64"),
        (spaces.Box(0, 255, (2,), np.uint8), [1, 256], "must be uint8"),
        (spaces.Box(0, 1, (4,)), np.ones(3), r"shape \(4,\).*\(3,\)"),
        (spaces.Box(0, 1, (2,)), [0, np.inf], "finite"),
        (spaces.Box(0, 1, (2,)), (np.ones(2), {}), "observation must be numbers"),
        (spaces.Discrete(3), 3, "lie in its space"),
        (spaces.Discrete(3), 0.5, "must be int64"),
        (NESTED, {"Arm Joints": [0, 0]}, r"observation\['more'\]"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), np.ones((2, 2), int), "list of them"),
    ],
)
def test_invalid_observations_are_rejected(space, observation, message):
    with pytest.raises(ValueError, match=message):
        create_small_agent(ContextualBanditEnv(space)).act(observation)
