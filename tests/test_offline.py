"""Learning from logs: through `from_dataset`, and through `observe` and `update`."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from keras_duel import Agent, TDLoss, load_policy
from keras_duel.learners.conservatism import compute_penalty_factor
from keras_duel.losses.base import NetworkOutputs
from keras_duel.losses.conservative import ConservativeLoss
from keras_duel.networks.heads import QNetworkOutputs
from keras_duel.replay.buffer import Batch
from tests.support import SMALL_SETTINGS, assert_arrays_equal, create_small_agent, get_state_arrays

SMALL_MODEL = {"seed": 0, "batch_size": 16, "stream_units": 16}
COLUMNS = {"observation_columns": ["wear", "site"], "action_column": "job", "reward_column": "cash"}


def generate_maintenance_logs(row_count=3_000, unit=1.0):
    """A service costs 3 and removes the wear, and running costs the wear. Jobs are random."""
    rng, wear, rows = np.random.default_rng(0), 0, []
    for job in rng.choice(["run", "service"], row_count, p=[0.75, 0.25]):
        rows.append(
            (wear, rng.choice(["east", "west"]), job, -unit * (wear if job == "run" else 3))
        )
        wear = min(wear + 1, 5) if job == "run" else 0
    return pd.DataFrame(rows, columns=["wear", "site", "job", "cash"])


def create_transitions(row_count, start=0):
    """One trajectory of CartPole's shape, whose first element counts the steps."""
    states = np.arange(start, start + row_count + 1)[:, None] * np.float32([1, 0, 0, 0])
    flags = np.zeros(row_count, bool)
    return states[:-1], np.arange(row_count) % 2, np.ones(row_count), states[1:], flags, flags


def from_spaces(**settings):
    box = spaces.Box(-np.inf, np.inf, (4,))
    return Agent.from_spaces(box, spaces.Discrete(2), **SMALL_MODEL | settings)


def test_penalty_matches_hand_worked_value():
    class ZeroLoss(TDLoss):
        def __call__(self, batch, outputs):
            return self.Output(np.zeros(2, "f4"), np.ones(2, "f4"))

    q_values = np.float32([[0, 0.1 * np.log(3), 99], [1, 1, 99]])
    masks, weights = np.array([[True, True, False]] * 2), np.float32([2, 0.5])
    batch = Batch([], np.int32([0, 1]), None, None, [], masks, None, None, weights)
    outputs = NetworkOutputs(
        online=QNetworkOutputs(q_values), online_perturbed=QNetworkOutputs(q_values[1:])
    )
    result = ConservativeLoss(ZeroLoss())(batch, outputs)
    expected = np.array([2 * np.log(1 + 3), 0.5 * np.log(2)]) + 2 * np.log(2) / 4
    np.testing.assert_allclose(result.per_sample_loss, 0.1 * expected, rtol=1e-5)
    np.testing.assert_array_equal(result.priorities, [1, 1])


def test_table_gives_the_best_policy_in_any_units_and_resumes(tmp_path):
    settings = COLUMNS | SMALL_MODEL | {"gamma": 0.9, "total_steps": 12_288}
    agent = Agent.from_dataset(generate_maintenance_logs(), **settings)
    agent.fit(verbose=0)
    states = [{"wear": wear, "site": "west"} for wear in (0, 1, 3, 4, 5)]
    assert agent.act(states).tolist() == ["run"] * 2 + ["service"] * 3

    scaled = Agent.from_dataset(generate_maintenance_logs(unit=2.0**20), **settings)
    scaled.fit(4_096, run_dir=tmp_path, verbose=0)
    resumed = Agent.load(tmp_path)
    resumed.fit(verbose=0)
    assert resumed.act({"Site": "East ", "wear": 4}) == resumed.act([4, "east"]) == "service"
    np.testing.assert_array_equal(resumed.q_values(states), 2.0**20 * agent.q_values(states))
    with pytest.raises(ValueError, match=r"logged categories \['east', 'west'\]. Received: 'up'"):
        resumed.act({"wear": 1, "site": "up"})
    resumed.export(tmp_path / "policy.onnx")
    assert load_policy(tmp_path / "policy.onnx").act(states).tolist() == agent.act(states).tolist()
    manifest = json.loads((tmp_path / "policy.onnx.json").read_text())
    assert [x["meaning"] for x in manifest["actions"]] == ["run", "service"]
    edited = generate_maintenance_logs(unit=2.0**20)
    edited.loc[7, "wear"] += 1
    with pytest.raises(ValueError, match="other settings: the dataset"):
        Agent.from_dataset(edited, **settings).fit(run_dir=tmp_path, verbose=0)
    with pytest.raises(ValueError, match="loaded without its dataset"):
        Agent.load(tmp_path, replay=False).fit(verbose=0)


@pytest.mark.parametrize(("conservative", "expected"), [(None, 0), (False, 1)])
def test_unlogged_action_is_avoided_by_default(conservative, expected):
    """The logged action costs 1, and the other keeps its initial value of about 0."""
    agent = from_spaces(conservative=conservative, dueling=False, normalize_rewards=False)
    states, zeros = np.random.default_rng(0).normal(size=(100, 4)), np.zeros(100, int)
    agent.observe(states, zeros, zeros - 5, states, zeros + 1, zeros)
    agent.update(256)
    assert (agent.act(states) == expected).all()


@pytest.mark.parametrize("choose", ["act", "q_values"])
def test_own_experience_ends_conservative_learning(choose):
    agent = from_spaces()
    agent.observe(*create_transitions(80))
    factors = [compute_penalty_factor(agent._state)]
    for state, _, *rest in zip(*create_transitions(20, start=100), strict=True):
        action = agent.act(state) if choose == "act" else agent.q_values(state).argmax()
        agent.observe(state, action, *rest)
        factors.append(compute_penalty_factor(agent._state))
    np.testing.assert_allclose(factors[::10], [1, 0.5, 0])


def test_data_of_a_fixed_policy_or_of_other_actions_is_a_log():
    agent, (states, _, *rest) = from_spaces(), create_transitions(30_000)
    agent.observe(*create_transitions(1))
    agent.observe(states, 1 - agent.act(states), *rest)
    assert agent._state.progress.own_steps == 0
    agent.observe(states, agent.act(states), *rest)
    assert agent._state.progress.own_steps == 2_048


@pytest.mark.parametrize("prioritized", [False, True])
def test_default_buffer_grows_to_keep_all_logs(prioritized, tmp_path):
    agent = from_spaces(prioritized=prioritized)
    for start in 0, 90_000, 180_000:
        agent.observe(*create_transitions(90_000, start))
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert_arrays_equal(get_state_arrays(loaded), get_state_arrays(agent))
    _, batch = agent._state.replay.sample(1, 256, 1.0)
    assert len(loaded._state.replay) == 270_000 and batch.observations[0].min(1).max() < 10_000
    assert (batch.next_observations[0] - batch.observations[0])[..., 0].min() == 3
    with pytest.warns(UserWarning, match="buffer_size=50 keeps only the newest"):
        from_spaces(buffer_size=50).observe(*create_transitions(60))


def test_trajectory_id_links_interleaved_rows():
    agent = from_spaces()
    columns = [np.stack(x, 1) for x in zip(*(create_transitions(6, 100 * i) for i in range(8)))]  # noqa: B905
    for step in range(4):
        agent.observe(*(x[step] for x in columns), trajectory_id=list("abcdefgh"))
    agent.observe(*(np.concatenate(x[4:]) for x in columns), trajectory_id=list("abcdefgh") * 2)
    storage = agent._state.replay.storage
    starts = np.flatnonzero(storage.valid_mask & (storage.times == 2))
    _, rewards, _, ends = storage.compute_nstep_return(starts, 9, 1.0)
    assert storage.added_row_count == 8 * 7 and rewards.tolist() == [4] * 8
    assert storage.frames[0][ends, 0].tolist() == list(range(6, 800, 100))


def test_observe_parses_flags_and_own_masks():
    agent, (states, actions, rewards, next_states, *_) = (
        from_spaces(masked=True),
        create_transitions(3),
    )
    masks = [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(ValueError, match="terminated must be true or false .* nan in row 1"):
        agent.observe(states, actions, rewards, next_states, [0, np.nan, 1], [0] * 3)
    with pytest.raises(ValueError, match="forbids it in row 0"):
        agent.observe(
            states, 1 - actions, rewards, next_states, [0] * 3, [0] * 3, action_mask=masks
        )
    flags = ["False", "0", "yes"], [0] * 3
    agent.observe(states, actions, rewards, next_states, *flags, action_mask=masks)
    batch = agent._state.replay.gather_batch(np.arange(2, 5), conservatism=1)
    assert batch.masks.tolist() == masks and batch.next_masks[:2].tolist() == masks[1:]
    assert (batch.discounts > 0).tolist() == [True, True, False]


def test_logs_seed_a_run_that_gets_its_whole_budget():
    agent = Agent("CartPole-v1", **SMALL_SETTINGS)
    agent.observe(*create_transitions(1_500))
    agent.update(256)
    history = agent.fit(verbose=0).history
    assert (agent.steps, agent.updates) == (2_500, 256 + 250)
    assert history["learning_rate"][0] > 0.9 * agent.config.learning_rate
    assert compute_penalty_factor(agent._state) == 0


def test_command_line_trains_from_a_file_and_the_run_goes_on_in_an_environment(command, tmp_path):
    source = create_small_agent(gym.make("CartPole-v1"), total_steps=600, learning_starts=600)
    with pytest.warns(UserWarning, match="no update"):
        source.fit(verbose=0)
    replay = source._state.replay
    replay.n_steps = 1
    batch = replay.gather_batch(np.flatnonzero(replay.storage.valid_mask))
    table = pd.DataFrame(batch.observations[0], columns=list("abcd"))
    table.assign(push=batch.actions, r=1, done=batch.discounts == 0).to_csv(tmp_path / "logs.csv")
    output = command(
        "train logs.csv --observation-columns a b c d --action-column push --reward-column r "
        "--gamma 0.9 --total-steps 512 --batch-size 16 --stream-units 16"
    )
    assert "Learning from 600 rows in" in output and "Logged policy" in output
    assert json.loads((tmp_path / "runs" / "logs-1" / "estimate.json").read_text())["step"] == 512
    agent = Agent.load(tmp_path / "runs" / "logs-1", env="CartPole-v1")
    assert agent.fit(verbose=0).history["episodes"][-1] > 0 and agent.steps == 1_024
