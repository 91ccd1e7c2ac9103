"""Plays whole episodes with each form of a trained policy's export, in its own runtime.

python -m benchmarks.export_scores EPISODES RUN_DIRECTORY...
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import keras_duel as kd
from benchmarks.browser import open_example_page
from benchmarks.export_agreement import FORMS, export_for_runtime, load_array_policy
from benchmarks.processes import print_table
from keras_duel.analysis.evaluation import evaluate_policy


def collect_observations(agent: kd.Agent, row_count: int) -> list:
    """Plays with some exploration, since a saved policy may have no replay buffer."""
    env, observations = agent.make_env(), []
    observation, info = env.reset(seed=0)
    while len(observations) < row_count:
        observations.append(np.array(observation))
        action = agent.act(observation, action_mask=info.get("action_mask"), epsilon=0.05)
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            observation, info = env.reset()
    return observations


def measure_policy(run_directory: str, episode_count: int, page) -> None:
    agent = kd.Agent.load(run_directory, replay=False)
    expected, calibration = agent.evaluate(episode_count), collect_observations(agent, 1_500)
    rows = [["agent", "", "", f"{expected.mean:.1f} ± {expected.std:.1f}", ""]]
    for runtime, mode in FORMS:
        with tempfile.TemporaryDirectory() as directory:
            states = calibration if mode == "int8" else None
            report = export_for_runtime(agent, Path(directory), runtime, mode, states)
            policy, matches = load_array_policy(report.path, page), []

        def compare_actions(arrays, masks, policy=policy, matches=matches):
            indices, q_values = policy(arrays, masks)
            matches.extend(indices == agent._runtime.policy(arrays, masks)[0])
            return indices, q_values

        source, env_spec = agent._parts.open_source(), agent._state.env_spec
        actual = evaluate_policy(
            compare_actions, env_spec, source, agent.config, episode_count, None
        )
        is_equal = (actual.returns == expected.returns) & (actual.lengths == expected.lengths)
        row = [f"{runtime} {mode or 'float32'}", f"{report.size / 1000:,.0f}"]
        row += [f"{np.mean(matches):.2%}", f"{actual.mean:.1f} ± {actual.std:.1f}"]
        rows.append([*row, f"{is_equal.sum()} of {episode_count}"])
    print_table([Path(run_directory).name, "kB", "Same action", "Score", "Equal episodes"], rows)


if __name__ == "__main__":
    with open_example_page() as page:
        page.click("#pause")
        for run_directory in sys.argv[2:]:
            measure_policy(run_directory, int(sys.argv[1]), page)
