import json
import os
import subprocess

import imageio.v3 as iio
import pytest

from keras_duel import Agent
from tests.support import COMMAND

TRAIN = "train CartPole-v1 --run-dir run --total-steps 600 --learning-starts 100 --log-interval 200"


def test_all_subcommands_end_to_end(command, tmp_path):
    score = command(f"{TRAIN} --episodes 10 --export model").split("Score: ")[1].splitlines()[0]
    assert "Continuing" in command(TRAIN)
    assert "same action on 100.0%" in command("export run policy.tflite")
    for path in "run", "model", "policy.tflite":
        assert score in command(f"evaluate {path} --output score.json")
    assert json.loads((tmp_path / "score.json").read_text())["protocol"]["env"] == "CartPole-v1"
    assert "serving/1" in command("export run serving --versioned --best")
    for name in "a.gif", "a.mp4":
        assert "return 6 in 6 steps" in command(f"play run --output {name} --max-steps 6")
        frames = iio.imread(tmp_path / name, index=None if name == "a.mp4" else ...)
        assert frames.shape[1:3] == (400, 600) and (frames[0] != frames[-1]).any()
    command("plot run run")
    assert iio.imread(tmp_path / "curves.png").shape[:2] == (600, 1000)


def test_flags_override_config_file_and_preset(command, tmp_path):
    (tmp_path / "a.toml").write_text("gamma = 0.5\ntau = 0.5\nn_steps = 9\ndouble = true")
    command(
        "train FrozenLake-v1 --preset dqn-2015 --config a.toml --total-steps 8 --gamma=0.99 "
        '--no-double --dueling --hidden-units 8 4 --env-kwargs {"is_slippery":false} --episodes 0'
    )
    config = Agent.load(tmp_path / "runs" / "FrozenLake-v1-1").config
    assert (config.batch_size, config.tau, config.gamma) == (32, 0.5, 0.99)
    assert (config.double, config.dueling, config.hidden_units) == (False, True, (8, 4))
    assert config.env_kwargs == {"is_slippery": False}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train Nope-v0", "Cannot make the environment"),
        ("train nope:Thing-v0", "No module named 'nope'"),
        ("train CartPole-v1 --gamma 2", "gamma"),
        ("train CartPole-v1 --config none.toml", "none.toml"),
        ("train CartPole-v1 --env-kwargs {a}", "JSON object"),
        ('train CartPole-v1 --env-kwargs {"a":1}', "unexpected keyword argument 'a'"),
        ("evaluate nothing", "contains no checkpoint"),
        ("evaluate nothing.tflite", "nothing.tflite"),
        ("export nothing model --quantize int8", "must end in .tflite"),
        ("play nothing --output a.avi", ".gif or .mp4"),
        ("plot nothing", "does not exist"),
    ],
)
def test_user_error_prints_one_line(command, tmp_path, line, message):
    (printed,) = command(line, status=1).splitlines()
    assert message in printed and not list(tmp_path.iterdir())


def test_installed_command_prints_only_the_error():
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TF_CPP")}
    result = subprocess.run(
        [COMMAND, "train", "Pendulum-v1"], capture_output=True, text=True, env=clean
    )
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
