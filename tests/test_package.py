"""Lazy imports, documented arguments, and the sharing of compiled graphs."""

import inspect
import re

import keras
import numpy as np
import pytest

import keras_duel as kd
from tests.support import (
    ROOT,
    assert_arrays_equal,
    create_small_agent,
    get_state_arrays,
    run_python,
    train_small_agent,
)

LAZY_IMPORT = """
import contextlib, sys
import keras_duel
from keras_duel import Config, cli

sys.argv = ["keras-duel", "train", "--help"]
with contextlib.suppress(SystemExit):
    cli.main()
assert Config(gamma=0.5) and not {"tensorflow", "keras"} & sys.modules.keys()

import gymnasium, keras
assert gymnasium.spec("keras_duel/Corridor-v0") and gymnasium.spec("ALE/Pong-v5")
print(type(keras.saving.load_model("tests/fixtures/076ba15/vector_run/best.keras")).__name__)
"""


def test_import_and_help_load_no_tensorflow_and_keras_files_still_load():
    printed = run_python(LAZY_IMPORT)
    assert "--total-steps" in printed and printed.split()[-1] == "DuelingQModel"


@pytest.mark.parametrize("name", kd.__all__)
def test_every_public_argument_is_documented(name):
    public = getattr(kd, name)
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text()
    if inspect.isclass(public) and issubclass(public, Exception):
        return
    # Methods that Keras, Gymnasium or pydantic define are documented there.
    foreign = {
        x
        for base in getattr(public, "__mro__", ())
        if "keras_duel" not in base.__module__
        for x in vars(base)
    }
    members = {x: getattr(public, x) for x in vars(public) if x[0] != "_" and x not in foreign}
    for function in (
        public,
        *filter(inspect.isfunction, (getattr(x, "__func__", x) for x in members.values())),
    ):
        if function is not kd.Config:  # Its fields have their own descriptions.
            for parameter in inspect.signature(function).parameters.keys() - {"self", "cls"}:
                assert re.search(rf"\b{parameter}: ", function.__doc__), (function, parameter)


def test_equal_agents_share_graphs_but_not_variables():
    first = train_small_agent(steps=200)
    expected = get_state_arrays(first)
    second = train_small_agent(steps=200, seed=1, learning_rate=0.1)
    assert (
        second._runtime.learner.step.compile(False).concrete
        is first._runtime.learner.step.compile(False).concrete
    )
    assert_arrays_equal(get_state_arrays(first), expected)
    np.testing.assert_allclose(second.q_values(np.ones(4)), second.model(np.ones((1, 4)))[0], 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"double": False},
        {"huber_delta": 1.0},
        {"max_grad_norm": 1.0},
        {"aggregation": "max"},
        {"optimizer_epsilon": 0.1},
    ],
)
def test_different_computations_do_not_share_graphs(settings):
    default, changed = (
        create_small_agent(**x)._runtime.learner.step.compile(False) for x in ({}, settings)
    )
    assert default.concrete is not changed.concrete


def test_user_code_does_not_share_graphs():
    def create_agent(factor):
        def scale(x):
            return x * factor

        return create_small_agent(
            model=kd.DuelingQModel(
                2, keras.layers.Dense(4, scale, kernel_initializer="ones"), seed=0
            )
        )

    assert not np.array_equal(*(create_agent(factor).q_values(np.ones(4)) for factor in (1, 2)))
