"""Runs each measurement in a process of its own; the peers have their own environment."""

import json
import os
import queue
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
_VENVS = {
    name: Path(os.environ.get(f"{name.upper()}_VENV", ROOT / f".venv-{name}"))
    for name in ("peers", "d3rlpy")
}


def get_peers_python(variant: str = "") -> Path:
    name = "d3rlpy" if variant.startswith("d3rlpy") else "peers"
    venv, requirements = _VENVS[name], ROOT / "benchmarks" / f"requirements-{name}.txt"
    python = venv / "bin" / "python"
    # Written last, so a failed or outdated installation is made again.
    installed = venv / requirements.name
    if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
        subprocess.run(["python3.14", "-m", "venv", "--clear", venv], cwd=ROOT, check=True)
        subprocess.run([python, "-m", "pip", "install", "-r", requirements], check=True)
        requirements.copy(installed)
    return python


def measure(module: str, variant: str, *arguments: object):
    """Returns the JSON on the last line that `benchmarks.<module>` prints."""
    python = sys.executable if variant.startswith("duel") else get_peers_python(variant)
    command = [python, "-m", f"benchmarks.{module}", variant, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{variant} failed:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout.splitlines()[-1])


class PinnedRunner:
    """Runs each measurement on a core of its own, on all cores at once.

    A result is kept in its file, so an interrupted benchmark goes on where it was.
    """

    def __init__(self) -> None:
        self._free_cores = queue.SimpleQueue()
        for core in (cores := os.sched_getaffinity(0)):
            self._free_cores.put(core)
        self._threads = ThreadPoolExecutor(len(cores))

    def submit(self, path: Path, *arguments: object) -> Future:
        """`arguments` are those of `measure`."""
        return self._threads.submit(self._run, path, *arguments)

    def _run(self, path: Path, *arguments):
        if not path.exists():
            os.sched_setaffinity(0, [core := self._free_cores.get()])  # A child inherits this.
            try:
                result = measure(*arguments)
            finally:
                self._free_cores.put(core)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result))
        return json.loads(path.read_text())


def print_table(header: list[str], rows: list[list[object]]) -> None:
    print()
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
