import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import keras_duel as kd
from keras_duel.specs.actions import ActionSpec
from tests.environments import ConstantEnv, FaultInjectionWrapper, MaskedEnv
from tests.support import create_small_agent, train_small_agent


@pytest.mark.parametrize("via", ["info", "observation", "method"])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (None, None),
        (SyncVectorEnv, AutoresetMode.SAME_STEP),
        (SyncVectorEnv, AutoresetMode.DISABLED),
        (AsyncVectorEnv, AutoresetMode.NEXT_STEP),
    ],
)
def test_masks_are_detected_and_enforced(via, kind, mode):
    """The environment asserts that no forbidden action arrives, and ends with an empty mask."""
    env = (
        kind([lambda: MaskedEnv(via)] * 2, autoreset_mode=mode) if kind else lambda: MaskedEnv(via)
    )
    agent = train_small_agent(env, steps=400, eval_epsilon=0.5)
    storage = agent._state.replay.storage
    assert (storage.masks[storage.valid_mask].sum(axis=1) == 2).all()
    assert agent.evaluate(6).lengths.tolist() == [3] * 6
    if kind:
        env.close()


def test_masks_apply_to_targets_actions_and_exports(tmp_path):
    agent = train_small_agent(
        MaskedEnv,
        **{"gamma": 1.0, "n_steps": 1, "total_steps": 6_000, "learning_rate": 5e-3},
        **{"exploration_final_eps": 0.5, "batch_size": 64},
    )
    # The best allowed action pays 5/3 on average; without masks it would be 2.
    np.testing.assert_allclose(agent.q_values([0.0]), np.arange(3) + 10 / 3, atol=0.2)
    assert agent.act([0.0], action_mask=[1, 1, 0]) == 1
    assert agent.act([[0.0]] * 2, action_mask=[[1, 0, 0], [1, 0, 1]]).tolist() == [0, 2]
    with pytest.raises(ValueError, match="learned with action masks"):
        agent.act([0.0])
    with pytest.raises(ValueError, match="at least one action"):
        agent.act([0.0], action_mask=[0, 0, 0])
    expected = agent.evaluate(30).returns.tolist()
    for name, quantize in ("model", None), ("float.tflite", None), ("int8.tflite", "int8"):
        agent.export(tmp_path / name, quantize=quantize)
        assert kd.evaluate_export(tmp_path / name, 30, env=MaskedEnv).returns.tolist() == expected


def test_stacked_observation_uses_newest_mask():
    agent = create_small_agent(MaskedEnv("observation"), frame_stack=2)
    observation = {"time": [[0], [1]], "action_mask": np.array([[1, 0, 0], [0, 0, 1]])}
    assert agent.act(observation) == 2 and agent.act([observation] * 2).tolist() == [2, 2]


@pytest.mark.parametrize("info", [{"action_mask": np.zeros(3, np.int8)}, {}])
def test_empty_or_missing_mask_raises_mid_episode(info):
    with pytest.raises(ValueError, match="Environment 0, step 1: a masked agent needs a mask"):
        train_small_agent(
            FaultInjectionWrapper(MaskedEnv(), 1, lambda *result: (*result[:4], info))
        )


def test_mask_appearing_after_reset_raises():
    with pytest.raises(ValueError, match="made without one"):
        train_small_agent(
            FaultInjectionWrapper(
                ConstantEnv(), 2, lambda *result: (*result[:4], {"action_mask": [1, 0]})
            )
        )


def test_parse_mask_handles_multipart_actions():
    spec = ActionSpec(spaces.MultiDiscrete([2, 3]))
    expected = [False, False, False, True, False, True]
    for mask in ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], expected, np.reshape(expected, (2, 3)):
        assert spec.parse_mask(mask).tolist() == expected
    with pytest.raises(ValueError, match="combinations.*or its parts"):
        ActionSpec(spaces.MultiBinary(2)).parse_mask([1, 1, 0, 1])
    with pytest.raises(ValueError, match="1 or True"):
        spec.parse_mask([0, -np.inf, 0, 0, 0, 0])
