import gymnasium as gym
import keras
import pytest

from keras_duel import Agent, Config, DuelingQModel
from keras_duel.config.presets import PRESETS, get_preset
from keras_duel.config.toml_files import read_settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.5}, "gamma: .* 1. Received: 1.5"),
        ({"learning_rate": float("nan")}, "learning_rate: .*finite"),
        ({"batch_size": 0}, "batch_size"),
        ({"bach_size": 1}, "Did you mean 'batch_size'"),
        ({"train_freq": 4}, "Did you mean 'train_interval'"),
        ({"optimizer": "adum"}, "Keras optimizer or its name"),
        ({"dueling": False, "aggregation": "max"}, "no effect, because dueling is off"),
        ({"priority_alpha": 0.1}, "no effect, because prioritized is off"),
        ({"sticky_actions": 0.25}, "not an Atari id"),
        ({"image_torso": "nature"}, "no image"),
        ({"optimizer": "sgd", "optimizer_epsilon": 0.1}, "sgd has no epsilon"),
        ({"optimizer": keras.optimizers.Adam(), "learning_rate": 0.1}, "its own settings"),
        ({"model": DuelingQModel(2), "dueling": False}, "model that was given"),
        ({"model": DuelingQModel(3)}, "one Q-value for each action"),
        ({"config": "rainbow"}, "preset must be one of"),
        ({"buffer_size": 8}, "two stacks for each environment"),
    ],
)
def test_invalid_settings_raise_with_reason(settings, message):
    with pytest.raises(ValueError, match=message):
        Agent("CartPole-v1", **settings)


def test_env_instance_determines_num_envs():
    assert Agent(gym.make("CartPole-v1")).config.num_envs == 1
    with pytest.raises(ValueError, match="num_envs=4 would have no effect"):
        Agent(gym.make("CartPole-v1"), num_envs=4)


def test_keywords_override_config_and_preset():
    config = Agent("ALE/Pong-v5", Config(gamma=0.5, tau=0.5), tau=0.25, buffer_size=1_000).config
    assert (config.n_steps, config.gamma, config.tau) == (PRESETS["atari"]["n_steps"], 0.5, 0.25)
    assert Agent("ALE/Pong-v5", config).config.model_dump() == config.model_dump()


def test_inapplicable_preset_settings_are_reset():
    name = "prioritized-dueling-2016"
    config = Agent.from_preset(name, "CartPole-v1", prioritized=False).config
    assert config.batch_size == get_preset(name).batch_size and config.sticky_actions is None


def test_config_is_immutable():
    with pytest.raises(ValueError, match="frozen"):
        Config().gamma = 0.5


def test_read_settings_handles_encodings(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes(b"\xef\xbb\xbf\r\ngamma = 0.9\r\n\r\ntotal_steps = 1e5\r\n")
    assert Config(**read_settings(path)) == Config(gamma=0.9, total_steps=100_000)
    for content, message in (
        (b"Gamma = 1", "mean 'gamma'"),
        (b"\xff\xfe", "UTF-8"),
        (b"a =", "toml"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            read_settings(path)
