"""Runs exports in LiteRT.js, through the page of examples/browser in headless Chromium."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.processes import ROOT
from keras_duel.inference.runner import Runner

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FOUND_BY_REQUIREMENT = {
    "Chromium": CHROMIUM,
    "Node.js": shutil.which("node"),
    "LiteRT.js (npm install)": (ROOT / "node_modules" / "@litertjs" / "core").exists(),
}
MISSING_REQUIREMENTS = [name for name, found in _FOUND_BY_REQUIREMENT.items() if not found]

_LOAD_POLICY = """async (url) => {
  globalThis.policy = await (await import("./policy.js")).loadPolicy(url);
  return policy.manifest.outputs;
}"""
# Playwright serializes an array one element at a time, so rows travel as JSON text.
_RUN_ROWS = """async (rows) => {
  const outputs = [];
  for (const row of JSON.parse(rows)) outputs.push(await policy.run(row));
  return outputs;
}"""
_TIME_POLICY = """async () => {
  const { inputs } = policy.manifest.test_vectors[0];
  const row = Object.fromEntries(
    Object.entries(inputs).map(([name, values]) => [name, [values].flat(Infinity)]));
  const times = [];
  for (let round = 0; round < 9; round++) {
    const start = performance.now();
    for (let call = 0; call < 200; call++) await policy.run(row);
    times.push(1000 * (performance.now() - start) / 200);
  }
  return times.toSorted((a, b) => a - b)[4];
}"""


@contextlib.contextmanager
def open_example_page():
    """Serves the example, and yields its Playwright page once the policy is playing."""
    command = ["node", ROOT / "examples" / "browser" / "serve.js"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            subprocess.Popen(command, env=os.environ | {"PORT": "0"}, stdout=subprocess.PIPE)
        )
        stack.callback(server.terminate)
        url = server.stdout.readline().decode().split()[-1]
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=CHROMIUM)
        page = stack.enter_context(browser).new_page()
        page.goto(url)
        page.locator("#value").filter(has_text=".").wait_for()
        yield page


class BrowserRunner(Runner):
    """Loads an export into the page, in place of the one that it loaded before."""

    def __init__(self, page, path: Path) -> None:
        self._page = page
        with page.route("**/export/*", lambda x: x.fulfill(path=_find_file(path, x.request.url))):
            self._outputs = page.evaluate(_LOAD_POLICY, f"export/{path.name}")

    def __call__(self, inputs):
        rows = [
            {name: x.ravel().tolist() for name, x in zip(inputs, arrays, strict=True)}
            for arrays in zip(*inputs.values(), strict=True)
        ]
        results = self._page.evaluate(_RUN_ROWS, json.dumps(rows))
        return {
            name: np.array([x[name] for x in results], spec["dtype"]).reshape(
                -1, *spec["shape"][1:]
            )
            for name, spec in self._outputs.items()
        }

    def measure_microseconds(self) -> float:
        """The time of one `policy.run` inside the page."""
        return self._page.evaluate(_TIME_POLICY)


def _find_file(export: Path, url: str) -> Path:
    return export.with_name(url.rpartition("/")[2])
