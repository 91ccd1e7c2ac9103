import numpy as np
import pytest

from keras_duel import Config
from keras_duel.actors.ez_greedy import EZGreedy
from keras_duel.learners import schedules
from keras_duel.specs.action_selection import apply_epsilon, select_greedy_actions


def test_schedules_follow_absolute_step_then_stay_constant():
    config = Config(
        learning_starts=100,
        exploration_steps=200,
        exploration_initial_eps=0.8,
        exploration_final_eps=0.2,
        total_steps=500,
        learning_rate=1.0,
        final_learning_rate_fraction=0.1,
        train_interval=4,
    )
    from_zero = config.replace(learning_starts=0)
    steps = 99, 100, 200, 300, 9_999
    assert [EZGreedy(config).compute_exploration_rate(s) for s in steps] == pytest.approx(
        [1, 0.8, 0.5, 0.2, 0.2]
    )
    assert [
        schedules.compute_priority_beta(from_zero, s // 4) for s in (0, 252, 999)
    ] == pytest.approx([0.4, 0.7024, 1])
    assert [schedules.compute_learning_rate(config, u) for u in (0, 50, 999)] == pytest.approx(
        [1, 0.55, 0.1]
    )


def test_epsilon_applies_per_row_within_mask():
    rows = 30_000
    q_values, masks = (
        np.tile([9.0, 5, 0, 0], (rows, 1)),
        np.tile([False, True, True, True], (rows, 1)),
    )
    actions = apply_epsilon(
        select_greedy_actions(q_values, masks), masks, 4, 0.3, np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.bincount(actions) / rows, [0, 0.8, 0.1, 0.1], atol=0.01)
    assert 0 not in actions
