"""Tables and Minari datasets reach the replay buffer as the transitions that they describe."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

from keras_duel import Agent
from keras_duel.datasets.columns import TableColumns
from keras_duel.datasets.loading import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*rows end an episode")

CSV = """shop,day,stock,region,order,profit,closed
a,2027-01-30,1.5,North,none,10,no
b,2027-01-30,7,South,large,-2.25,no
a,2027-01-31,2,North,small,20,no
b,2027-01-31,8,NA,none,40,no
a,2027-02-01,3,South,large,30,yes
b,2027-02-01,9,South,small,50,no
"""
COLUMNS = {
    "observation_columns": ["stock", "region"],
    "action_column": "order",
    "reward_column": "profit",
    "terminated_column": "closed",
    "episode_id_column": "shop",
    "timestamp_column": "day",
}
# Stock, action, reward, and the next stock unless the row terminates.
EXPECTED = [
    (1.5, "none", 10, 2),
    (2, "small", 20, 3),
    (3, "large", 30, None),
    (7, "large", -2.25, 8),
    (8, "none", 40, 9),
]


def list_transitions(agent):
    storage = agent._state.replay.storage
    indices = np.flatnonzero(storage.valid_mask)
    actions, rewards, discounts, ends = storage.compute_nstep_return(indices, 1, 1.0)
    before, after = (storage.get_observations(x)[-1][:, 0].tolist() for x in (indices, ends))
    labels = agent._state.env_spec.actions.get_actions(actions)
    after = [x if discount else None for x, discount in zip(after, discounts, strict=True)]
    return sorted(zip(before, labels, rewards.tolist(), after, strict=True))


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "logs.csv").write_text(text, encoding="utf-8", newline="")
        return tmp_path / "logs.csv"

    return write


@pytest.fixture
def table(write_csv):
    return pd.read_csv(write_csv(CSV), keep_default_na=False)


def describe(source, **changes):
    dataset = load_dataset(source, TableColumns(**COLUMNS | changes))
    return dataset.consume(lambda *_: None), [x.labels for x in dataset.schema.categories]


def test_interleaved_episodes_are_linked(write_csv):
    with pytest.warns(UserWarning, match="end an episode that did not terminate"):
        describe(write_csv(CSV.replace("yes", "no")))
    agent = Agent.from_dataset(write_csv(CSV), **COLUMNS)
    assert list_transitions(agent) == EXPECTED
    assert str(agent._parts.record.dataset).startswith("6 rows in 2 episodes; 1 have no next row")


def test_timestamps_order_shuffled_rows_of_a_parquet_file(table, tmp_path):
    table["day"] = pd.to_datetime(table["day"], utc=True)
    table.iloc[[4, 3, 0, 5, 1, 2]].to_parquet(tmp_path / "logs.parquet")
    assert list_transitions(Agent.from_dataset(tmp_path / "logs.parquet", **COLUMNS)) == EXPECTED


def test_next_observation_columns_keep_every_row(table):
    table = table.assign(
        next_stock=[2, 8, 3, 9, 0, 11], next_region=["North", "NA", *["South"] * 3, "West"]
    )
    agent = Agent.from_dataset(
        table, **COLUMNS, next_observation_columns=["next_stock", "next_region"]
    )
    assert list_transitions(agent) == [*EXPECTED, (9, "small", 50, 11)]
    assert agent._state.replay.storage.added_row_count == 8


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "Orders of the shop,,\n\n" + text.replace("\n", "\n,,,,,,\n\n"),
        lambda text: text.replace("stock", " Stock").replace("no\n", "FALSE\n").replace("yes", "1"),
        lambda text: (
            text.replace("2027-01-3", "1/2027@3")
            .replace("1/2027@30", "30/01/2027")
            .replace("1/2027@31", "31/01/2027")
            .replace("2027-02-01", "01/02/2027")
        ),
    ],
)
def test_spreadsheet_variants_equal_the_clean_file(transform, write_csv):
    expected = describe(write_csv(CSV))
    assert expected[1] == [["NA", "North", "South"]]
    assert describe(write_csv(transform(CSV))) == expected


def test_spellings_of_a_category_are_merged_unless_declared(table):
    expected = describe(table)
    table.loc[1, "region"] = "south "
    with pytest.warns(UserWarning, match="taken as one category"):
        assert describe(table) == expected
    assert len(describe(table.astype({"region": "category"}))[1][0]) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",8,", ",n/a,", "Row 5, column 'stock' must be a finite number. Received: 'n/a'"),
        (",8,", ",,", "Row 5, column 'stock' .* an empty cell"),
        (",40,", ',"1,200",', "Row 5, column 'profit' .* no thousands separator"),
        (",40,", ",1e39,", "Row 5, column 'profit' must be a finite number"),
        ("yes", "maybe", "Row 6, column 'closed' must be true or false"),
        ("North,small", "North,", "Row 4, column 'order' .* an empty cell"),
        ("a,2027-01-31", "a,soon", "Row 4, column 'day' must be a time"),
        ("a,2027-01-30", "a,2027-02-01", "column 'day' must be a time that no other row"),
        (",50,no", ",50,no,9", "line 7"),
        ("profit", "profits", "names 'profit', .* Did you mean 'profits'"),
        ("region", "stock", "matches each of"),
    ],
)
def test_bad_cell_is_named(old, new, message, write_csv):
    with pytest.raises(ValueError, match=message):
        describe(write_csv(CSV.replace(old, new)))


def test_ambiguous_dates_are_refused(table):
    table["day"] = np.repeat(["01/02/2027", "02/01/2027", "03/04/2027"], 2)
    with pytest.raises(ValueError, match="day and month is ambiguous"):
        describe(table)


@pytest.mark.parametrize(
    ("actions", "space"),
    [([3, 4, 5], gym.spaces.Discrete(3, start=3)), ([9.99, 15, 20], gym.spaces.Discrete(3))],
)
def test_unbroken_history_keeps_its_action_values_and_digits(actions, space):
    times = 1.7e9 + np.array([0.0, 30, 60])
    table = pd.DataFrame({"time": times, "price": actions, "r": [1, 2, 3], "Done": [0, 0, 1]})
    agent = Agent.from_dataset(
        table, observation_columns="time", action_column="price", reward_column="r"
    )
    assert agent._state.env_spec.actions.space == space
    assert list_transitions(agent) == list(zip(times, actions, [1, 2, 3], [*times[1:], None]))  # noqa: B905
    assert agent.act({"time": 1.7e9}) in actions


def test_long_table_is_linked_across_blocks():
    count = 70_000
    table = pd.DataFrame({"x": range(count), "a": 0, "r": range(count), "timestamp": range(count)})
    table = table.assign(done=table["x"] % 4_096 == 4_095, episode=table["x"] // 8_192)[::-1]
    agent = Agent.from_dataset(
        table, observation_columns=["x"], action_column="a", reward_column="r"
    )
    expected = [(x, 0, x, None if x % 4_096 == 4_095 else x + 1) for x in range(count - 1)]
    assert list_transitions(agent) == expected


def test_mask_columns_give_each_row_its_own_mask(table):
    table["can_order"] = ["no", "yes", "yes", "no", "yes", "yes"]
    masks = {"large": "can_order", "small": "can_order"}
    agent = Agent.from_dataset(table, **COLUMNS, action_mask_columns=masks)
    storage = agent._state.replay.storage
    assert storage.masks[storage.valid_mask][:, 0].tolist() == [False, True, True, True, False]
    assert agent.act(table.iloc[0], action_mask={"large": 0, "none": 0}) == "small"
    with pytest.raises(ValueError, match="Row 0, column 'can_order' must be true"):
        describe(table, action_mask_columns={"none": "can_order"})


def test_settings_without_effect_are_refused(table):
    with pytest.raises(ValueError, match="no effect, because the agent learns from a dataset"):
        Agent.from_dataset(table, **COLUMNS, exploration_final_eps=0.5)
    with pytest.raises(ValueError, match="buffer_size must hold the dataset's 7"):
        Agent.from_dataset(table, **COLUMNS, buffer_size=5)
    with pytest.raises(ValueError, match="A table needs action_column, reward_column"):
        Agent.from_dataset(table, observation_columns=["stock"])


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_dataset_needs_no_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            observations=np.float32([[start], [start + 1], [start + 2]]),
            actions=np.array([0, 1]),
            rewards=[5.0, 6.0],
            terminations=[False, start == 0],
            truncations=[False, start != 0],
        )
        for start in (0, 10)
    ]
    spaces = {"observation_space": gym.spaces.Box(0, 20), "action_space": gym.spaces.Discrete(2)}
    dataset = minari.create_dataset_from_buffers("tiny-v0", episodes, **spaces)
    expected = [(0, 0, 5, 1), (1, 1, 6, None), (10, 0, 5, 11), (11, 1, 6, 12)]
    assert list_transitions(Agent.from_dataset(dataset)) == expected
