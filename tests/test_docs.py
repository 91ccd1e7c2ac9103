"""The links of the docs resolve, the short examples run, and the table of settings is current.

To rewrite that table: python -m tests.test_docs
"""

import re
import runpy

import pytest

from keras_duel import Agent, Config, export
from keras_duel.config.presets import get_preset
from keras_duel.config.settings import get_description
from tests.support import PAGES, ROOT, run_python

CONFIG_PAGE = ROOT / "docs" / "config.md"


def format_settings_table():
    vector, atari = get_preset("vector"), get_preset("atari")
    lines = ["| Setting | `vector` | `atari` | Meaning |", "| --- | --- | --- | --- |"]
    for name in Config.model_fields:
        first, second = (f"`{getattr(config, name)!r}`" for config in (vector, atari))
        lines.append(
            f"| `{name}` | {first} | {second * (second != first)} | {get_description(name)} |"
        )
    return "\n".join(lines) + "\n"


def test_settings_table_matches_config():
    assert CONFIG_PAGE.read_text(encoding="utf-8").endswith(format_settings_table())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    ("name", "options", "row"),
    [
        (
            "corridor",
            {"updates": 200, "seeds": 1, "actions": (5,)},
            r"\| 5 \| naive \| [\d.]+ \| \d",
        ),
        ("overestimation", {"steps": 2_000, "seeds": 2}, r"Double DQN, predicted value: -?\d"),
    ],
)
def test_experiment_prints_table_and_writes_plot(name, options, row, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{name}.py")["main"](**options)
    assert re.search(row, capsys.readouterr().out) and (tmp_path / f"{name}.png").exists()


def test_shipped_enduro_policy_scores_over_100():
    agent = Agent.load(
        ROOT / "examples" / "policies" / "enduro", eval_max_steps=1_500, eval_epsilon=0
    )
    assert agent.evaluate(1).mean > 100


def test_shipped_pong_policy_wins_without_tensorflow(tmp_path):
    export(ROOT / "examples" / "policies" / "pong", tmp_path / "pong.tflite")
    code = (
        "import runpy, sys; sys.modules.update(tensorflow=None, keras=None, keras_duel=None);"
        "runpy.run_path('examples/litert_atari.py')"
    )
    assert float(run_python(code, tmp_path / "pong.tflite").split()[-1]) >= 10


if __name__ == "__main__":
    head = CONFIG_PAGE.read_text(encoding="utf-8").partition("| Setting |")[0]
    CONFIG_PAGE.write_text(head + format_settings_table(), encoding="utf-8")
