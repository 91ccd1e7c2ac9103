"""Studies on real Ray, each in a process of its own."""

import contextlib
import csv
import json
import types

import pytest

from keras_duel import run_study
from keras_duel.studies import cluster
from keras_duel.utils.ray_session import LOCAL_ONLY
from tests.support import ROOT, SMALL_SETTINGS, run_python

SETTINGS = {name: value for name, value in SMALL_SETTINGS.items() if name != "seed"} | {
    "eval_interval": 0
}
FAULT_INJECTION_ID = "tests.study_envs:FaultInjection-v0"

ON_TWO_NODES = """
import json, sys
import tensorflow as tf
from ray.cluster_utils import Cluster
import keras_duel as kd

tf.config.threading.set_intra_op_parallelism_threads(1)
spec, node = json.loads(sys.argv[1]), {"num_cpus": 1, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    assert cluster.address.startswith("127.0.0.1:") and len(cluster.list_all_nodes()) == 2
    report = kd.run_study(spec, sys.argv[2], address=cluster.address)
finally:
    cluster.shutdown()
individually = []
for seed in spec["seeds"]:
    agent = kd.Agent(spec["envs"][0], seed=seed, **spec["settings"])
    agent.fit(verbose=0)
    individually.append(agent.evaluate(spec["episodes"]).to_json())
print(json.dumps([[result.evaluation for result in report.results], individually]))
"""

LOCALLY = """
import json, os, sys, threading, time
import psutil, ray
from keras_duel import run_study

addresses, before = set(), dict(os.environ)

def poll_connections():
    while True:
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            try:
                for link in process.net_connections():
                    addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
            except psutil.Error:
                pass
        time.sleep(0.5)

threading.Thread(target=poll_connections, daemon=True).start()
report = run_study(json.loads(sys.argv[1]), sys.argv[2])
assert dict(os.environ) == before and not ray.is_initialized()
print(json.dumps([sorted(addresses), [result.model_dump() for result in report.results]]))
"""


def run_study_script(code, spec, directory, **environment):
    printed = run_python(code, json.dumps(spec), directory, PYTHONPATH=str(ROOT), **environment)
    return json.loads(printed.splitlines()[-1])


def test_killed_worker_on_two_nodes_does_not_change_scores(tmp_path):
    (trigger_path := tmp_path / "trigger_path").touch()
    settings = SETTINGS | {"env_kwargs": {"trigger_path": str(trigger_path), "sends_sigkill": True}}
    spec = {"envs": [FAULT_INJECTION_ID], "seeds": [1, 2], "episodes": 5, "settings": settings}
    distributed, individually = run_study_script(
        ON_TWO_NODES, spec, tmp_path / "study", **LOCAL_ONLY
    )
    assert not trigger_path.exists()
    assert distributed == individually and distributed[0] != distributed[1]


def test_local_study_uses_loopback_reports_failures_and_resumes(tmp_path):
    (trigger_path := tmp_path / "trigger_path").touch()
    variants = {
        "sound": {},
        "crashing": {"env_kwargs": {"trigger_path": str(trigger_path)}},
        "diverging": {"env_kwargs": {"reward": 3e38}},
    }
    env = {"id": FAULT_INJECTION_ID, "random": 0, "human": 200}
    spec = {"envs": [env], "seeds": [1], "episodes": 2, "settings": SETTINGS, "variants": variants}
    addresses, first = run_study_script(LOCALLY, spec, out := tmp_path / "study")
    assert addresses and set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert [result["status"] for result in first] == ["finished", "crashed", "diverged"]
    report = (out / "report.md").read_text()
    assert "`RuntimeError: The simulator <b>crashed</b>.`" in report
    assert "| diverging | 0.00 | 0.00 | 0.00 |" in report and report.count("1 of 1 failed") == 2

    _, second = run_study_script(LOCALLY, spec, out)
    assert (second[0], second[2]) == (first[0], first[2])
    assert second[1]["status"] == "finished" and second[1]["resumed_from"] > 0
    with (out / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged"]
    assert float(rows[0]["human_normalized"]) == pytest.approx(first[0]["score"] / 2)
    assert {path.name for path in out.glob("*.png")} == {"curves.png", "improvements.png"}
    assert not list(out.glob("runs/*/sound/**/replay.npz"))

    with pytest.raises(ValueError, match=r"gamma is 0\.99 there and 0\.5 here"):
        run_study(spec | {"settings": SETTINGS | {"gamma": 0.5}}, out)


def test_out_of_memory_kills_are_retried_three_times_without_gpus(tmp_path, monkeypatch):
    import ray

    options, calls = {}, []

    def get_result(reference):
        raise ray.exceptions.OutOfMemoryError("killed")

    task = types.SimpleNamespace(
        options=lambda **_: task, remote=lambda *_: calls.append(1) or len(calls)
    )
    fake_ray = types.SimpleNamespace(
        remote=lambda **kwargs: options.update(kwargs) or (lambda _: task),
        wait=lambda references: (references[:1], []),
        get=get_result,
        exceptions=ray.exceptions,
    )
    monkeypatch.setattr(
        cluster, "open_ray_session", lambda _: contextlib.nullcontext((fake_ray, {}))
    )
    spec = {"envs": ["CartPole-v1"], "seeds": [1], "resources": {"cpus": 2}}
    (result,) = run_study(spec, tmp_path, address="unused", verbose=False).results
    assert (result.status, len(calls), options["max_retries"]) == ("crashed", 4, 0)
    variables = options["runtime_env"]["env_vars"]
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["TF_NUM_INTRAOP_THREADS"]) == ("-1", "2")
