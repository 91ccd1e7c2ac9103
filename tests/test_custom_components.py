"""A user's own loss and exploration strategy, through public names only."""

import csv

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

from keras_duel import Agent, ExplorationStrategy, TDLoss, export
from tests.environments import ConstantEnv, MaskedEnv
from tests.support import SMALL_SETTINGS, assert_arrays_equal, get_state_arrays, train_small_agent

SETTINGS = {name: x for name, x in SMALL_SETTINGS.items() if name != "exploration_steps"}


class SquaredDoubleLoss(TDLoss):
    def __init__(self, scale=0.5):
        self.scale = scale

    def __call__(self, batch, outputs):
        def gather(q_values, actions):
            return ops.take_along_axis(q_values, actions[:, None], axis=1)[:, 0]

        next_actions = ops.argmax(outputs.online_next.q_values, axis=1)
        targets = batch.rewards + batch.discounts * gather(
            outputs.target_next.q_values, next_actions
        )
        errors = targets - gather(outputs.online.q_values, batch.actions)
        return TDLoss.Output(self.scale * errors**2, errors, {"Mean_Reward": batch.rewards})


class RoundRobin(ExplorationStrategy):
    def __init__(self, stride=1):
        self.stride = stride

    def build(self):
        self.counts, self.reset_count = np.zeros(self.num_envs, int), 0
        self.env_rngs = self.rng.spawn(self.num_envs)

    def reset(self, env_indices):
        self.reset_count += len(env_indices)

    def select_actions(self, q_values, action_masks, env_indices, step):
        self.counts[env_indices] += self.stride
        self.env_rngs[0].random()
        return self.counts[env_indices] % self.num_actions


def test_rewritten_loss_matches_built_in_loss():
    built_in, custom = (
        train_small_agent(steps=200, prioritized=True, loss=loss)
        for loss in (None, SquaredDoubleLoss())
    )
    assert custom._runtime.learner.step.compile(False).uses_xla
    for actual, expected in zip(custom.model.weights, built_in.model.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_components_are_saved_and_resumed_with_run(tmp_path):
    def create_agent(scale=0.5):
        components = {"loss": SquaredDoubleLoss(scale), "exploration": RoundRobin(3)}
        return Agent("CartPole-v1", **components, **SETTINGS, n_steps=1, num_envs=20), components[
            "exploration"
        ]

    (agent, strategy), run = create_agent(), tmp_path / "run"
    history = agent.fit(400, run_dir=run, verbose=0).history
    assert strategy.counts.tolist() == [3 * 15] * 20 and history["Mean_Reward"] == [1, 1]
    assert strategy.reset_count == 20 + history["episodes"][-1]

    with pytest.raises(ValueError, match="custom_objects=.'SquaredDoubleLoss'"):
        Agent.load(run)
    custom_objects = {"SquaredDoubleLoss": SquaredDoubleLoss, "RoundRobin": RoundRobin}
    loaded = Agent.load(run, custom_objects=custom_objects)
    assert_arrays_equal(get_state_arrays(loaded), get_state_arrays(agent))
    loaded.fit(200, verbose=0)

    rerun, strategy = create_agent()
    rerun.fit(run_dir=run, verbose=0)
    assert strategy.counts.tolist() == [3 * 45] * 20
    with (run / "metrics.csv").open() as file:
        assert [row["Mean_Reward"] for row in csv.DictReader(file)] == ["1.0"] * 5
    with pytest.raises(ValueError, match="other settings: the loss"):
        create_agent(scale=2.0)[0].fit(run_dir=run)

    # Using the policy needs neither class.
    policy = Agent.load(run, replay=False)
    assert policy.evaluate(2).mean == rerun.evaluate(2).mean
    assert export(run, tmp_path / "export").action_agreement == 1
    with pytest.raises(ValueError, match="custom_objects"):
        policy.fit(200, verbose=0)


def penalize_q(batch, outputs):
    return 0.5 * ops.sum(outputs.online.q_values**2, axis=1)


def test_regularizer_function_composes_with_settings(tmp_path):
    """Each action is in half of the batch, so (Q - 1) / 2 + Q = 0 at the minimum."""
    settings = SMALL_SETTINGS | {"double": False, "learning_rate": 0.01, "batch_size": 64}
    agent = Agent.from_spaces(
        spaces.Discrete(2), spaces.Discrete(2), loss=TDLoss(regularizer=penalize_q), **settings
    )
    agent.observe([0, 0], [0, 1], [1, 1], [1, 1], [True] * 2, [False] * 2)
    agent.update(320)
    np.testing.assert_allclose(agent.q_values(0), 1 / 3, atol=0.02)
    agent.save(tmp_path)
    with pytest.raises(ValueError, match="custom_objects=.'penalize_q'"):
        Agent.load(tmp_path)
    assert (
        Agent.load(tmp_path, custom_objects={"penalize_q": penalize_q})._state.loss.regularizer
        is penalize_q
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda batch, outputs: (ops.mean(outputs.online.q_values), batch.rewards),
            "per_sample_loss must have rank 1",
        ),
        (lambda batch, outputs: outputs.online.q_values[:, 0], "must return TDLoss.Output"),
        (
            lambda batch, outputs: (outputs.target.q_values[:, 0], batch.rewards),
            "required_outputs must list",
        ),
        (lambda batch, outputs: (batch.rewards, batch.rewards), "has no gradient"),
        (lambda batch, outputs: (batch.rewards, batch.rewards, {"step": 1.0}), "are reserved"),
    ],
)
def test_invalid_loss_raises_before_first_step(call, message):
    loss = type("InvalidLoss", (TDLoss,), {"__call__": staticmethod(call)})()
    agent = Agent("CartPole-v1", loss=loss, **SMALL_SETTINGS)
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        agent.fit(verbose=0)
    assert agent.steps == 0


@pytest.mark.parametrize("action", [3, -1, 0.0, [0, 0], 0])
def test_invalid_or_masked_action_is_rejected(action):
    class Fixed(ExplorationStrategy):
        def select_actions(self, q_values, action_masks, env_indices, step):
            return np.array([action])

    with pytest.raises(ValueError, match="Fixed.select_actions must return 1 integers from 0 to 2"):
        Agent(
            MaskedEnv(),
            exploration=Fixed(),
            **SETTINGS | {"learning_starts": 0, "train_interval": 999},
        ).fit(90, verbose=0)


class MisnamedArgument(TDLoss):
    def __init__(self, alpha):
        self.other_name = alpha


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "mse"}, "instance of keras_duel.TDLoss"),
        ({"exploration": RoundRobin}, "instance of keras_duel.ExplorationStrategy"),
        ({"loss": MisnamedArgument(1)}, "attribute of the same name"),
        ({"loss": SquaredDoubleLoss(), "double": False}, "has its own target"),
        ({"loss": SquaredDoubleLoss(), "huber_delta": 1.0}, "has its own elementwise loss"),
        ({"exploration": RoundRobin(), "exploration_final_eps": 0.5}, "would have no effect"),
    ],
)
def test_invalid_component_arguments_raise(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Agent(ConstantEnv, **arguments)


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_lambda_in_loss_is_rejected_before_run_starts(tmp_path):
    loss = TDLoss(regularizer=lambda batch, outputs: keras.ops.zeros_like(batch.rewards))
    with pytest.raises(ValueError, match="named function"):
        Agent(ConstantEnv, loss=loss).fit(run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
