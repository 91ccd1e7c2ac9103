import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_duel import Config
from keras_duel.compilation import graphs
from keras_duel.envs.atari import FRAME
from keras_duel.replay.buffer import ReplayBuffer
from keras_duel.replay.correction import create_gap_correction
from keras_duel.replay.factory import create_replay_buffer, estimate_replay_bytes
from keras_duel.replay.samplers import ProportionalSampler, RankBasedSampler, UniformSampler
from keras_duel.replay.storage import ReplayRows, RewardTransform, RingStorage
from keras_duel.replay.sum_tree import SumTree
from keras_duel.specs.environment import EnvironmentSpec
from tests.environments import ConstantEnv

NUMBERS = [((), np.dtype(np.int64))]


def create_rows(records):
    """Each record is (stream, frame, reward, first, terminal); the action is the frame."""
    env_indices, frames, rewards, first, terminal = map(np.array, zip(*records, strict=True))
    return ReplayRows(env_indices, [frames], None, frames, rewards, first, ~first, terminal)


def create_episode(rewards, terminated=False):
    steps = [(0, t, r, False, terminated and t == len(rewards)) for t, r in enumerate(rewards, 1)]
    return [(0, 0, 0, True, False), *steps]


@pytest.mark.parametrize(
    ("terminated", "discounts"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])]
)
def test_n_step_returns_stop_at_episode_end(terminated, discounts):
    storage = RingStorage(20, NUMBERS)
    _, indices = storage.add(
        create_rows(create_episode([1, 2, 4, 8], terminated) + create_episode([100, 100]))
    )
    _, rewards, actual, ends = storage.compute_nstep_return(indices[:4], 3, 0.5)
    assert rewards.tolist() == [3, 6, 8, 8] and actual.tolist() == discounts
    assert storage.get_observations(ends)[0].tolist() == [3, 4, 4, 4]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    moves=st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from("...TXL")), min_size=1, max_size=80
    ),
    capacity=st.integers(2, 40),
    stack=st.integers(1, 4),
    n_steps=st.integers(1, 4),
    chunk=st.integers(1, 50),
    zero_padding=st.booleans(),
)
def test_storage_matches_list_reference(moves, capacity, stack, n_steps, chunk, zero_padding):
    """T terminates, X truncates and L loses a life. Frames are numbered as they arrive."""
    records, episodes, open_episodes = [], [], {}
    for env_index, move in moves:
        if env_index not in open_episodes:
            records.append((env_index, len(records) + 1, 0, True, False))
            episodes.append(open_episodes.setdefault(env_index, [records[-1]]))
        records.append((env_index, len(records) + 1, len(records) % 7, False, move in "TL"))
        open_episodes[env_index].append(records[-1])
        if move in "TX":
            del open_episodes[env_index]

    def get_stack(rows, t):
        padding = 0 if zero_padding else rows[0][1]
        return [rows[i][1] if i >= 0 else padding for i in range(t - stack + 1, t + 1)]

    expected = []
    for rows in episodes:
        for t in range(len(rows) - 1):
            if rows[max(t - stack + 1, 0)][1] <= len(records) - capacity:
                continue
            reward, discount, end = 0.0, 1.0, t
            while end < min(t + n_steps, len(rows) - 1) and discount:
                end += 1
                reward += discount * rows[end][2]
                discount *= 0 if rows[end][4] else 0.5
            expected.append(
                (get_stack(rows, t), rows[t + 1][1], reward, discount, get_stack(rows, end))
            )

    storage = RingStorage(capacity, NUMBERS, frame_stack=stack, zero_padding=zero_padding)
    replay = ReplayBuffer(sampler := ProportionalSampler(storage, 1.0), n_steps, 0.5, seed=0)
    for start in range(0, len(records), chunk):
        replay.add(create_rows(records[start : start + chunk]))
    indices = np.flatnonzero(storage.valid_mask)
    actions, rewards, discounts, ends = storage.compute_nstep_return(indices, n_steps, 0.5)
    before, after = (storage.get_observations(s)[0].reshape(-1, stack) for s in (indices, ends))
    columns = (x.tolist() for x in (before, actions, rewards, discounts, after))
    assert sorted(zip(*columns, strict=True)) == sorted(expected)
    assert np.flatnonzero(sampler._tree.leaves).tolist() == indices.tolist()


def measure_sampling(kind, capacity, errors):
    replay = ReplayBuffer(kind(RingStorage(capacity, NUMBERS)), 1, 0.5, seed=0)
    replay.add(create_rows(create_episode([0] * len(errors))))
    replay.sampler.update_priorities(np.flatnonzero(replay.storage.valid_mask), np.float32(errors))
    _, batch = replay.sample(100, 500, beta=1.0)
    (frames,) = batch.observations
    weights = [batch.weights[frames == i].mean() for i in range(len(errors))]
    return np.bincount(frames.ravel()) / frames.size, weights


@pytest.mark.parametrize("capacity", [5, 6, 1_000, 70_001])
def test_proportional_frequencies_and_weights(capacity):
    frequencies, weights = measure_sampling(
        lambda s: ProportionalSampler(s, 1.0), capacity, [1, 2, 3, 4]
    )
    np.testing.assert_allclose(frequencies, [0.1, 0.2, 0.3, 0.4], atol=0.005)
    np.testing.assert_allclose(weights, [1, 1 / 2, 1 / 3, 1 / 4], rtol=1e-5)


def test_rank_based_frequencies_ignore_error_magnitude():
    frequencies, weights = measure_sampling(
        lambda s: RankBasedSampler(s, 1.0), 100, [0.2, 1e6, 0.1, 3]
    )
    np.testing.assert_allclose(frequencies, np.array([4, 12, 3, 6]) / 25, atol=0.005)
    np.testing.assert_allclose(weights, [3 / 4, 1 / 4, 1, 2 / 4], rtol=1e-5)


def test_uniform_frequencies():
    frequencies, weights = measure_sampling(UniformSampler, 1_000, [1, 2, 3, 4])
    np.testing.assert_allclose(frequencies, 0.25, atol=0.01)
    assert weights == [1] * 4


@pytest.mark.parametrize("kind", [ProportionalSampler, RankBasedSampler])
def test_new_transition_gets_maximum_priority(kind):
    replay = ReplayBuffer(sampler := kind(RingStorage(100, NUMBERS), 0.7), 1, 0.5, seed=0)
    replay.add(create_rows(create_episode([0] * 20)))
    sampler.update_priorities(
        np.flatnonzero(replay.storage.valid_mask), np.arange(20, dtype="float32")
    )
    replay.sample(1, 1, 1.0)
    replay.add(create_rows([(0, 21, 0, False, False)]))
    priorities = sampler._tree.leaves[np.flatnonzero(replay.storage.valid_mask)]
    assert priorities[-1] == priorities.max() > priorities[-3]


def test_sum_tree_never_samples_zero_priority():
    rng, tree = np.random.default_rng(0), SumTree(5_000)
    used = rng.choice(5_000, 700, replace=False)
    for _ in range(4_000):
        tree.set(rng.choice(used, 250), 10 ** rng.uniform(-6, 6, 250))
    assert tree.total == pytest.approx(tree.leaves.sum(), rel=1e-12)
    masses = rng.uniform(0, tree.total, 100_000)
    assert (tree.find(masses) == np.searchsorted(tree.leaves.cumsum(), masses, "right")).all()
    assert np.isin(tree.find(np.array([0, tree.total, 2 * tree.total])), used).all()


def test_million_atari_steps_fit_in_7_3_gib():
    env_spec = EnvironmentSpec(FRAME, ConstantEnv.action_space, frame_stack=4)
    config = Config(buffer_size=10_000, prioritized=True, prioritization="rank", n_steps=3, seed=0)
    replay = create_replay_buffer(config, env_spec)
    parts = [*vars(replay.storage).values(), *replay.storage.frames, *vars(replay.sampler).values()]
    held = sum(x.nbytes for x in (*parts, replay.sampler._tree._nodes) if isinstance(x, np.ndarray))
    assert held == pytest.approx(estimate_replay_bytes(config, env_spec), rel=0.01)
    assert held * 100 < 7.3 * 2**30


def test_large_batch_converts_without_copy():
    storage = RingStorage(50, [((84, 84), np.dtype("uint8"))])
    storage.frames[0][:] = np.random.default_rng(0).integers(256, size=(52, 84, 84))
    indices = np.arange(300).reshape(3, 100) % 52
    (frames,) = storage.get_observations(indices)
    tensor = graphs.convert_without_copy(frames)
    np.testing.assert_array_equal(tensor, storage.frames[0][indices], strict=True)
    assert np.shares_memory(np.asarray(memoryview(tensor)), frames)


@pytest.mark.parametrize(
    ("is_centered", "greedy_gap", "expected"),
    [(False, 0, (3.5, 0.125)), (False, 1, (3.0625, 0.125)), (True, 0, (1, 0.5))],
)
def test_exploratory_actions_are_corrected(is_centered, greedy_gap, expected):
    """Each reward is 2 with scale 2, and the second action has a gap of 7."""
    storage, is_first = RingStorage(16, [((), np.dtype("f4"))]), np.arange(12) == 0
    zeros, gaps = np.zeros(12, int), 7.0 * (np.arange(12) == 2)
    storage.add(
        ReplayRows(zeros, [zeros], None, zeros, zeros + 2, is_first, ~is_first, zeros > 0, gaps)
    )
    storage.action_gaps[storage.get_newest_indices(3)] = greedy_gap
    correction = create_gap_correction(storage, transform := RewardTransform(0, 2, is_centered))
    _, rewards, discounts, _ = storage.compute_nstep_return(
        np.array([2]), 3, 0.5, transform, correction
    )
    assert (rewards[0], discounts[0]) == expected


@pytest.mark.parametrize(("greedy_gap", "expected"), [(0, 6), (1, 3), (2, 0)])
def test_correction_vanishes_as_gaps_become_noise(greedy_gap, expected):
    storage, is_first = RingStorage(32, NUMBERS), np.arange(32) == 0
    zeros, gaps = np.zeros(32, int), 6.0 * (np.arange(32) % 2)
    storage.add(
        ReplayRows(zeros, [zeros], None, zeros, zeros, is_first, ~is_first, zeros > 0, gaps)
    )
    storage.action_gaps[~storage.exploratory & storage.valid_mask] = greedy_gap
    added, _ = create_gap_correction(storage, RewardTransform())(np.array([2]))
    assert added == pytest.approx(expected)


def test_growth_keeps_a_wrapped_buffer_and_its_open_episode():
    replay = ReplayBuffer(ProportionalSampler(RingStorage(5, NUMBERS), 1.0), 1, 0.5, seed=0)
    records = create_episode(list(range(12)))
    records = [(*x[:4], False) for x in records]
    replay.add(create_rows(records[:8]))
    replay.grow(20)
    replay.add(create_rows(records[8:]))
    _, batch = replay.sample(1, 200, beta=1.0)
    pairs = zip(batch.observations[0].ravel(), batch.next_observations[0].ravel(), strict=True)
    assert set(pairs) == {(x[1], y[1]) for x, y in itertools.pairwise(records[3:])}
