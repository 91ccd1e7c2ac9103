"""`estimate_policy_value`, against exact values."""

import numpy as np
import pytest
from gymnasium import spaces

from keras_duel import Agent
from keras_duel.analysis.logged_episodes import estimate_logged_return, find_episodes
from keras_duel.analysis.policy_value import estimate_policy_value
from tests.test_offline import COLUMNS, SMALL_MODEL, create_transitions, from_spaces
from tests.test_offline import generate_maintenance_logs as generate_logs


def estimate_threshold_policy(table, threshold):
    state = Agent.from_dataset(table, **COLUMNS, **SMALL_MODEL)._state

    def policy(arrays, masks):
        return (arrays[1][:, 0] > threshold - 0.5).astype(int), None

    return estimate_policy_value(
        state.replay.storage, state.env_spec.observations, 0.9, policy, None
    )


def compute_true_value(table, threshold, horizon):
    """The mean over the states in which the history's segments start."""
    wear, total = table["wear"].to_numpy()[:-1:horizon], 0
    for step in range(horizon):
        total -= 0.9**step * np.where(wear >= threshold, 3, wear).mean()
        wear = np.where(wear >= threshold, 0, np.minimum(wear + 1, 5))
    return total


@pytest.mark.parametrize(("threshold", "verdict"), [(2, "better"), (9, "worse")])
def test_estimate_matches_exact_value(threshold, verdict):
    estimate = estimate_threshold_policy(table := generate_logs(), threshold)
    expected = compute_true_value(table, threshold, estimate.horizon)
    assert estimate.value == pytest.approx(expected, rel=0.02) and estimate.verdict == verdict
    assert estimate.interval[0] <= expected <= estimate.interval[1]
    assert f"The policy is {verdict} than the logged one" in str(estimate)


def test_policy_outside_the_logs_gets_no_estimate():
    table = generate_logs()
    table.loc[table["wear"] == 5, "job"] = "service"
    estimate = estimate_threshold_policy(table, 9)
    assert estimate.to_json()["interval"] == [None, None] and estimate.verdict == "unknown"
    assert "never try in a similar state" in str(estimate)


def test_logged_return_ignores_censoring():
    """Each step pays 1. One episode terminates after 2 steps, and the others are cut off."""
    agent = from_spaces()
    for index, length in enumerate([2, 3, 3, 3] + [1] * 8):
        *columns, _, truncated = create_transitions(length, 10 * index)
        agent.observe(*columns, (np.arange(length) == 1) & (index == 0), truncated)
    logs = find_episodes(agent._state.replay.storage, 0.5)
    assert (logs.horizon, estimate_logged_return(logs, 0.5)[0]) == (3, 1 + 0.5 + 0.25 * 0.75)


@pytest.mark.parametrize(("lengths", "expected"), [([4] * 9, 4), ([2], 66)])
def test_horizon_ends_where_episodes_are_cut_off(lengths, expected):
    """In a table, an episode that terminates in its last row has one more transition."""
    agent = from_spaces()
    for index, length in enumerate([5] * 12 + lengths):
        *columns, _, truncated = create_transitions(length, 10 * index)
        agent.observe(*columns, np.arange(length) == 4, truncated)
    assert find_episodes(agent._state.replay.storage, 0.9).horizon == expected


def test_policy_that_fits_noise_is_not_called_better():
    rng, zeros = np.random.default_rng(0), np.zeros(1_000, bool)
    box, states = spaces.Box(-9, 9, (2,)), rng.normal(size=(1_000, 2))
    agent = Agent.from_spaces(box, spaces.Discrete(8), seed=0, total_steps=8_192)
    with pytest.raises(ValueError, match="needs logs"):
        agent.estimate_policy_value()
    agent.observe(
        states, rng.integers(8, size=1_000), rng.normal(size=1_000), states, ~zeros, zeros
    )
    agent.update(2_048)
    state = agent._state
    uncorrected = estimate_policy_value(
        state.replay.storage, state.env_spec.observations, 0.99, agent._runtime.policy, None
    )
    estimate = agent.estimate_policy_value()
    assert (uncorrected.verdict, estimate.verdict) == ("better", "unknown")
    assert estimate.interval[0] < 0 < estimate.interval[1]


def test_unordered_rows_get_no_estimate():
    agent = from_spaces()
    agent.observe(*(x[::-1] for x in create_transitions(300)))
    assert "form no episodes" in agent.estimate_policy_value().reason
