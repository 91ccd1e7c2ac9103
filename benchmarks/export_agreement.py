"""Compares float32 exports with their agents, for each kind of space in each runtime.

python -m benchmarks.export_agreement [CASE...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

import keras_duel as kd
from benchmarks.browser import BrowserRunner, open_example_page
from benchmarks.processes import print_table
from keras_duel.deployment.formats import EXPORTERS_BY_RUNTIME
from keras_duel.inference.array_policy import ArrayPolicy
from keras_duel.inference.formats import open_export

#: The file name and `target_runtime` for each runtime.
TARGETS = {
    "tensorflow": ("saved_model", None),
    "onnxruntime": ("policy.onnx", None),
    **{name: (f"{name}.tflite", name) for name in ("litert", "litert_micro", "litert_js")},
}
#: Each runtime and `quantize` mode that the docs report.
FORMS = [
    *((runtime, None) for runtime in TARGETS),
    *(("litert", mode) for mode in ("float16", "dynamic", "int8")),
    *((runtime, "int8") for runtime in ("litert_micro", "litert_js")),
]
_VECTOR = spaces.Box(-np.inf, np.inf, (5,))
#: The observation space, the action space, and settings.
CASES = {
    "vector": (_VECTOR, spaces.Discrete(4), {}),
    "single stream": (_VECTOR, spaces.Discrete(4, start=-2), {"dueling": False}),
    "max aggregation": (_VECTOR, spaces.Discrete(3), {"aggregation": "max"}),
    "not normalised": (_VECTOR, spaces.Discrete(3), {"normalize_observations": False}),
    "one action": (_VECTOR, spaces.Discrete(1), {}),
    "scalar": (spaces.Box(-np.inf, np.inf, ()), spaces.MultiBinary(3), {}),
    "float16": (spaces.Box(-9, 9, (3,), "f2"), spaces.MultiBinary((2, 2)), {}),
    "float64": (spaces.Box(-np.inf, np.inf, (3,), "f8"), spaces.MultiDiscrete([2, 3]), {}),
    "float64 timestamp": (spaces.Box(1.7e9, 1.7e9 + 99, (2,), "f8"), spaces.Discrete(3), {}),
    "bool": (spaces.Box(0, 1, (6,), bool), spaces.MultiDiscrete([3, 4], start=[5, -1]), {}),
    **{
        dtype: (spaces.Box(0, 100, (2, 3), dtype), spaces.Discrete(3), {})
        for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
    },
    "int32 beyond 2^24": (spaces.Box(2**30, 2**30 + 99, (2,), "i4"), spaces.Discrete(3), {}),
    "int64 beyond 2^31": (spaces.Box(2**40, 2**40 + 99, (2,), "i8"), spaces.Discrete(3), {}),
    "actions beyond 2^31": (_VECTOR, spaces.Discrete(3, start=2**40), {}),
    "Discrete": (spaces.Discrete(50, start=-7), spaces.MultiDiscrete([[2, 3], [2, 2]]), {}),
    "MultiDiscrete": (spaces.MultiDiscrete([[3, 2], [5, 4]]), spaces.Discrete(3), {}),
    "MultiBinary": (spaces.MultiBinary((2, 3)), spaces.Discrete(3), {}),
    "grey image": (spaces.Box(0, 255, (40, 40), "u1"), spaces.Discrete(3), {}),
    "RGB image": (spaces.Box(0, 255, (36, 40, 3), "u1"), spaces.Discrete(3), {}),
    "float image": (spaces.Box(0, 1, (3, 16, 16)), spaces.Discrete(3), {}),
    "stacked RGB": (spaces.Box(0, 255, (36, 40, 3), "u1"), spaces.Discrete(3), {"frame_stack": 2}),
    "stacked Discrete": (spaces.Discrete(6), spaces.Discrete(3), {"frame_stack": 3}),
    "Tuple": (spaces.Tuple((spaces.Discrete(3), _VECTOR)), spaces.Discrete(3), {}),
    "Dict": (
        spaces.Dict(
            {
                "camera": spaces.Box(0, 255, (2, 12, 12), "u1"),
                "nested": spaces.Dict(
                    flags=spaces.MultiBinary(2), pair=spaces.MultiDiscrete([2, 3])
                ),
                "count": spaces.Box(0, 1_000, (2,), "i8"),
                "value": _VECTOR,
                "action": spaces.Discrete(4, start=-1),
                "self": spaces.Box(-np.inf, np.inf, (), "f8"),
                **{
                    key: spaces.Box(-np.inf, np.inf, ())
                    for key in ("Price", "price", "温度", "湿度")
                },
                **{key: spaces.Discrete(3) for key in ("class", "unit cost", "unit_cost")},
            }
        ),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        {},
    ),
}


def sample_states(env_spec, row_count: int, seed: int, is_far: bool = False):
    """Returns arrays and masks from a corner of the space, or from all of it and far beyond."""
    rng, arrays = np.random.default_rng(seed), []
    for leaf, shape in zip(env_spec.observations.leaves, env_spec.observations.shapes, strict=True):
        size = (row_count, *shape)
        if leaf.categories:
            values = leaf.categories[0] + rng.integers(leaf.categories[1], size=size)
        elif np.isinf(low := getattr(leaf.space, "low", 0)).any():
            values = rng.normal(size=size) * 10 ** rng.uniform(0, 9 * is_far, size)
        else:
            extent = getattr(leaf.space, "high", 1) - np.float64(low)
            offsets = rng.random(size) * (extent if is_far else np.maximum(extent / 4, 1))
            values = low + (offsets if leaf.dtype.kind == "f" else offsets.round())
        arrays.append(values.astype(leaf.dtype))
    masks = rng.random((row_count, env_spec.actions.num_actions)) < 0.5
    masks[:, 0] |= ~masks.any(axis=1)
    return arrays, masks if env_spec.masked else None


def create_agent(case: str, masked: bool) -> kd.Agent:
    """Returns an agent whose input statistics and reward scale are fitted to random data."""
    observation_space, action_space, settings = CASES[case]
    agent = kd.Agent.from_spaces(
        observation_space, action_space, masked=masked, seed=0, buffer_size=1_000, **settings
    )
    env_spec, rng, row_count = agent._state.env_spec, np.random.default_rng(0), 200
    arrays, masks = sample_states(env_spec, row_count, seed=0)
    is_stacked = env_spec.observations.frame_stack > 1
    next_arrays = [np.roll(x, -1, axis=1) for x in arrays] if is_stacked else arrays
    agent.observe(
        env_spec.observations.pack_arrays(arrays),
        rng.choice(env_spec.actions.table, row_count),
        rng.normal(30, 10, row_count),
        env_spec.observations.pack_arrays(next_arrays),
        np.ones(row_count, bool),
        np.zeros(row_count, bool),
        next_action_mask=masks,
    )
    agent.update(8)
    return agent


def export_for_runtime(
    agent: kd.Agent, directory: Path, runtime: str, quantize: str | None = None, calibration=None
) -> kd.ExportReport:
    name, target_runtime = TARGETS[runtime]
    return agent.export(
        directory / name, quantize=quantize, calibration=calibration, target_runtime=target_runtime
    )


def load_array_policy(path: Path, page) -> ArrayPolicy:
    """Opens an export in the runtime that it is for. LiteRT.js runs in the browser `page`."""
    _, manifest = open_export(path)
    if (runtime := manifest.runtime.name) == "litert_js":
        return ArrayPolicy(manifest.create_signature(), BrowserRunner(page, path))
    return ArrayPolicy(manifest.create_signature(), EXPORTERS_BY_RUNTIME[runtime].load_runner(path))


def compare_with_agent(agent: kd.Agent, policy: ArrayPolicy, row_count: int) -> tuple[float, float]:
    """Returns the largest Q error over the state's largest |Q|, and the fraction of equal actions.

    It compares `row_count` states like those of the training data, and as many far from them.
    """
    env_spec, errors, matches = agent._state.env_spec, [], []
    for is_far in False, True:
        arrays, masks = sample_states(env_spec, row_count, 1, is_far)
        observations = env_spec.observations.pack_arrays(arrays)
        outputs, expected = policy.compute_outputs(arrays, masks), agent.q_values(observations)
        errors.append(np.abs(outputs["q_values"] - expected).max(1) / np.abs(expected).max(1))
        is_equal = outputs["action"] == agent.act(observations, action_mask=masks)
        matches.append(is_equal.reshape(row_count, -1).all(axis=1))
    return float(np.max(errors)), float(np.mean(matches))


def measure_case(case: str, masked: bool, page) -> list[str]:
    agent, cells = create_agent(case, masked), []
    for runtime in TARGETS:
        with tempfile.TemporaryDirectory() as directory:
            try:
                path = export_for_runtime(agent, Path(directory), runtime).path
            except ValueError as error:
                print(f"{case}, {runtime}: {error}")
                cells.append("refused")
            else:
                error, agreement = compare_with_agent(agent, load_array_policy(path, page), 100)
                cells.append(f"{agreement:.1%}, {error:.0e}")
    return [case, "yes" if masked else "no", *cells]


if __name__ == "__main__":
    with open_example_page() as page:
        page.click("#pause")
        cases = sys.argv[1:] or CASES
        rows = [measure_case(case, masked, page) for case in cases for masked in (False, True)]
    print_table(["Same action, relative Q error", "Masks", *TARGETS], rows)
