import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from keras_duel import Agent
from tests.environments import CopyingScriptedEnv, ScriptedEnv
from tests.support import SMALL_SETTINGS, create_small_agent
from tests.test_envs import list_transitions, run_reference_loop


def from_spaces(**settings):
    return Agent.from_spaces(
        ScriptedEnv.observation_space, ScriptedEnv.action_space, **SMALL_SETTINGS | settings
    )


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("shuffled", [False, True])
def test_observe_stores_transitions_in_any_order(stack, shuffled):
    log = run_reference_loop(
        FrameStackObservation(CopyingScriptedEnv(), stack) if stack > 1 else CopyingScriptedEnv(),
        30,
    )
    if shuffled:
        log = [log[i] for i in np.random.default_rng(0).permutation(30)]
    before, rewards, discounts, after = map(np.array, zip(*log, strict=True))
    columns = before, np.zeros(30, int), rewards, after, discounts == 0, np.zeros(30, bool)
    individually, batched = from_spaces(frame_stack=stack), from_spaces(frame_stack=stack)
    for row in zip(*columns, strict=True):
        individually.observe(*row)
    batched.observe(*columns)
    assert (
        list_transitions(individually) == list_transitions(batched) == log
        and individually.steps == 30
    )


def test_update_advances_target_network_without_steps():
    agent = from_spaces(gamma=0.5, learning_rate=0.01, total_steps=4_000, target_update_interval=64)
    for action in 0, 1:
        agent.observe([1, 1, 1], action, 1.0, [1, 1, 1], False, True)
    agent.update(1_000)
    np.testing.assert_allclose(agent.q_values([1, 1, 1]), 2, atol=0.02)
    assert (agent.steps, agent.updates) == (2, 1_000)


def test_observe_schedules_no_updates_and_preserves_open_episodes():
    agent = create_small_agent(ScriptedEnv(1_000), learning_starts=10)
    agent.fit(4, verbose=0)
    for _ in range(496):
        agent.observe([9, 9, 9], 0, 0.0, [9, 9, 9], False, False)
    agent.fit(40, verbose=0)
    assert (agent.steps, agent.updates) == (540, 10)
    assert [t for t in list_transitions(agent) if t[0][0] == 0] == run_reference_loop(
        ScriptedEnv(1_000), 44
    )


def test_observe_applies_next_action_mask():
    agent = Agent.from_spaces(
        spaces.Discrete(2),
        spaces.Discrete(2),
        masked=True,
        **SMALL_SETTINGS | {"total_steps": 3_000},
        **{"gamma": 0.5, "learning_rate": 0.01, "n_steps": 1},
    )
    with pytest.raises(ValueError, match="needs a next_action_mask"):
        agent.observe(0, 0, 0.0, 1, False, False)
    agent.observe(0, 0, 0.0, 1, False, False, next_action_mask=[1, 0])
    agent.observe(1, 0, 1.0, 0, True, False)
    agent.observe(1, 1, 3.0, 0, True, False)
    agent.update(800)
    assert agent.q_values(0)[0] == pytest.approx(0.5, abs=0.03)


def test_observe_rejects_invalid_batch_atomically():
    agent, state = from_spaces(), [0, 0, 0]
    with pytest.raises(ValueError, match="replay buffer is empty"):
        agent.update()
    with pytest.raises(ValueError, match="action must lie in Discrete.2.. Received: 2"):
        agent.observe(state, 2, 0.0, state, False, False)
    with pytest.raises(ValueError, match="reward must be finite"):
        agent.observe([state] * 2, [0, 0], [0, np.nan], [state] * 2, [0, 0], [0, 0])
    with pytest.raises(ValueError, match="masked=True"):
        agent.observe(state, 0, 0.0, state, False, False, next_action_mask=[1, 1])
    with pytest.raises(ValueError, match=r"observe\(\) and update\(\)"):
        agent.fit()
    assert agent.steps == 0
