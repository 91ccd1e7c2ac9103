"""The code in the docs and the examples runs as it is written, and reaches its score."""

import json
import os
import pty
import re
import runpy
import subprocess

import pytest

from tests.support import COMMAND, PAGES, ROOT


def test_readme_command_solves_cartpole_with_progress_bar(tmp_path):
    """The README's first command."""
    reader, terminal = pty.openpty()
    line = "train CartPole-v1 --seed 0 --run-dir runs/cartpole --export serving/cartpole"
    environment = os.environ | {"TERM": "xterm"}
    options = {"stdout": terminal, "cwd": tmp_path, "env": environment}
    with subprocess.Popen([COMMAND, *line.split()], **options) as process:
        os.close(terminal)
        printed = b""
        while b"Exported" not in printed:
            printed += os.read(reader, 65_536)
    os.close(reader)
    assert process.returncode == 0 and "━" in printed.decode() and b"steps/s" in printed
    assert json.loads((tmp_path / "runs/cartpole/evaluation.json").read_text())["mean"] >= 475


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})


@pytest.mark.parametrize(
    ("name", "pattern", "minimum"),
    [
        ("own_app", r"best action in (\d+)%", 80),
        ("custom_env", r"mean return (\S+)", 1.2),
        ("custom_loss", r"mean return (\S+)", 200),
        ("custom_exploration", r"mean return (\S+)", 200),
        ("own_loop", r"mean return (\S+)", 200),
        ("export_saved_model", r"same action on (\S+)%", 100),
    ],
)
def test_example_reaches_minimum_score(name, pattern, minimum, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert float(re.search(pattern, capsys.readouterr().out)[1]) >= minimum


def test_connect_four_self_play_beats_random_moves(capsys):
    runpy.run_path(ROOT / "examples" / "connect_four.py")["main"](steps=12_000)
    assert float(re.search(r"in (\S+)%", capsys.readouterr().out)[1]) >= 70
