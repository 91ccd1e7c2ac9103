"""Process-wide settings that shorten the suite. Workers and subprocesses inherit them."""

import os
import sys
import tempfile

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    # Subprocesses that run the same script compile it once. The cache starts empty.
    xla_cache = tempfile.TemporaryDirectory(prefix="keras-duel-xla-", ignore_cleanup_errors=True)
    config.add_cleanup(xla_cache.cleanup)
    os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={xla_cache.name}"
    # The test processes already occupy the cores, so thread pools would only spin.
    for name in "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ[name] = "1"
    # Most tests run a graph briefly, and unoptimised code compiles in a third of the time.
    # benchmarks/checks keeps XLA's defaults.
    os.environ["XLA_FLAGS"] = (
        "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=0 "
        "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
    )


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `keras-duel` in this process, and returns its output, or its error on failure."""
    from keras_duel import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["keras-duel", *line.split()])
        assert cli.main() == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run
