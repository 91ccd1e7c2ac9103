"""Memory, secrets, diagnostics and slightly wrong environments."""

import gc
import json
import os
import subprocess
import tracemalloc
import types
import weakref

import gymnasium as gym
import keras
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

import keras_duel as kd
from tests.environments import ConstantEnv, FaultInjectionWrapper, MaskedEnv
from tests.support import COMMAND, create_small_agent, read_files, train_small_agent


def test_agents_with_equal_custom_models_share_one_executable():
    def create_update_loop(activation):
        model = kd.DuelingQModel(
            2, keras.Sequential([keras.layers.Dense(4, activation)]), stream_units=4
        )
        return create_small_agent(model=model)._runtime.learner.step.compile(False).concrete

    first, second, other = map(create_update_loop, ["relu", "relu", "tanh"])
    assert first is second and first is not other


def test_repeated_agents_keep_under_5_mib_each():
    def measure_after(agent_count):
        for seed in range(agent_count):
            train_small_agent(steps=200, seed=seed, learning_rate=1e-3 * (1 + seed)).close()
        return psutil.Process().memory_info().rss

    assert -measure_after(1) + measure_after(8) < 8 * 5 * 2**20


def test_shared_graphs_do_not_keep_replay_buffer_alive():
    agent = train_small_agent(steps=200, stream_units=16, optimizer_epsilon=1e-6)
    reference = weakref.ref(agent._state.replay.storage)
    del agent
    gc.collect()
    assert reference() is None


def test_loading_policy_and_exporting_allocate_no_replay(tmp_path):
    train_small_agent(steps=40, buffer_size=20_000_000).save(tmp_path / "saved")
    tracemalloc.start()
    try:
        kd.Agent.load(tmp_path / "saved", replay=False)
        report = kd.export(tmp_path / "saved", tmp_path / "export")
        assert tracemalloc.get_traced_memory()[1] < 100e6 and report.states_from == "replay"
    finally:
        tracemalloc.stop()


def test_saved_states_equal_those_of_loaded_replay(tmp_path, monkeypatch):
    from keras_duel.runs import checkpoint

    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 50)
    (agent := train_small_agent(MaskedEnv(), steps=90, frame_stack=2, buffer_size=70)).save(
        tmp_path
    )
    with checkpoint.CheckpointReader(tmp_path) as reader:
        actual = reader.sample_observations(agent._state.env_spec, 30)
    np.testing.assert_equal(actual, agent._state.replay.sample_observations(30))


@pytest.mark.parametrize(("state_count", "action_count"), [(100_000, 2), (2, 65_536)])
def test_update_group_counts_one_hot_inputs_and_outputs(state_count, action_count):
    """benchmarks/memory.py measures the peak of both."""
    agent = kd.Agent.from_spaces(
        spaces.Discrete(state_count),
        spaces.Discrete(action_count),
        hidden_units=(1,),
        stream_units=1,
    )
    assert agent._runtime.learner.max_group_size == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"hidden_units": (16_384,) * 32}, "Lower hidden_units"),
        ("ALE/Pong-v5", {"batch_size": 65_536}, "Lower batch_size"),
    ],
)
def test_oversized_model_or_batch_is_rejected(monkeypatch, env, settings, message):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=16 << 30))
    monkeypatch.setattr(keras.Layer, "add_weight", lambda *_, **__: pytest.fail("allocated"))
    with pytest.raises(MemoryError, match=message):
        kd.Agent(env, **settings)


def test_memory_check_respects_parent_cgroup_limit(tmp_path, monkeypatch):
    from keras_duel.utils import memory

    (tmp_path / "pod" / "app").mkdir(parents=True)
    files = {
        "cgroup": "0::/pod/app",
        "pod/app/memory.max": "max",
        "pod/memory.max": "900",
        "pod/memory.current": "500",
        "pod/memory.stat": "inactive_file 100",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_available_memory() == 500


def test_command_keeps_native_diagnostics_of_environment(tmp_path):
    (tmp_path / "simulator.py").write_text(
        "import os\nos.write(2, b'licence expired\\n')\nos._exit(3)"
    )
    environment = {k: x for k, x in os.environ.items() if not k.startswith("TF_CPP")}
    result = subprocess.run(
        [COMMAND, "train", "simulator:Sim-v0"], capture_output=True, cwd=tmp_path, env=environment
    )
    assert result.stderr == b"licence expired\n"


class SecretEnv(ConstantEnv):
    def __init__(self, api_key="default"):
        super().__init__(len(api_key))

    def step(self, action):
        return np.float32([0.421875]), *super().step(action)[1:]


gym.register("Secret-v0", SecretEnv)


def test_export_contains_no_secret_and_no_real_observation(tmp_path, command):
    (agent := train_small_agent("Secret-v0", steps=80, env_kwargs={"api_key": "s3cret"})).save(
        "saved"
    )
    agent.export(tmp_path / "export")
    content = b"".join(
        [
            *read_files(tmp_path / "export").values(),
            *(x.read_bytes() for x in tmp_path.glob("export/assets.extra/*")),
        ]
    )
    for private in b"s3cret", b"0.421875", np.float32(0.421875).tobytes():
        assert private not in content
    assert "s3cret" not in command("evaluate saved")
    for env in None, "Secret":
        with pytest.raises(ValueError, match="Pass env="):
            kd.evaluate_export(tmp_path / "export", env=env)
    assert "return 3.00" in command('evaluate export --env-kwargs {"api_key":"abc"}')
    assert kd.evaluate_export(tmp_path / "export", 1, env=lambda: SecretEnv("s3cret")).mean == 6
    agent.export(tmp_path / "export", include_run_data=True)
    assert kd.evaluate_export(tmp_path / "export", 1).mean == 6
    assert "0.421875" in json.dumps(
        json.loads((tmp_path / "export/manifest.json").read_text())["test_vectors"]
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda o, r, *rest: (o, np.array([r]), *rest), None),
        (lambda o, r, *rest: (o[None], r, *rest), None),
        (
            lambda o, r, *_: (np.ones(2), r, True, False, {}),
            r"Environment 0, step 3: .*shape \(1,\).*\(2,\)",
        ),
        (lambda o, r, *rest: (o, None, *rest), "Environment 0, step 3: .*one number"),
    ],
)
def test_step_result_is_accepted_if_unambiguous(transform, message):
    agent = create_small_agent(FaultInjectionWrapper(ConstantEnv(5), 3, transform))
    if message:
        with pytest.raises(ValueError, match=message):
            agent.fit(5, verbose=0)
    else:
        assert agent.fit(5, verbose=0).history["episode_return"] == [5]


def test_incompatible_environment_apis_get_specific_advice():
    class UnseededEnv(ConstantEnv):
        def reset(self):
            return super().reset()

    with pytest.raises(TypeError, match=r"UnseededEnv.reset must accept a seed"):
        kd.Agent(UnseededEnv)
    with pytest.raises(TypeError, match="PettingZoo"):
        kd.Agent(types.SimpleNamespace(possible_agents=["a", "b"]))


def test_run_that_ends_within_warmup_warns():
    with pytest.warns(UserWarning, match="will make no update"):
        train_small_agent(total_steps=100)


@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_games_without_noop_action_can_be_made(game):
    assert create_small_agent(f"ALE/{game}-v5").make_env().reset(seed=0)[0].shape == (4, 84, 84)


def test_zero_padding_is_clipped_to_space_as_in_gymnasium():
    def make():
        env = gym.wrappers.TransformObservation(
            ConstantEnv(5), lambda x: x + 11, spaces.Box(10, 20, (1,))
        )
        return FrameStackObservation(env, 2, padding_type="zero")

    agent = train_small_agent(make, steps=1, num_envs=1)
    (stored,), _ = agent._state.replay.sample_observations(1)
    assert stored[0].tolist() == agent.make_env().reset(seed=0)[0].tolist() == [[10], [12]]


def test_study_plan_rejects_buffer_size_that_agent_rejects(tmp_path):
    (tmp_path / "report.md").touch()  # Stops a study that passes planning before it starts Ray.
    spec = {"envs": ["CartPole-v1"], "seeds": [1], "settings": {"buffer_size": 8}}
    with pytest.raises((ValueError, FileExistsError), match="two stacks"):
        kd.run_study(spec, tmp_path)
