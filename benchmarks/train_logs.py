"""Trains one contender on one file of logs, in this process, and prints JSON.

The arguments are VARIANT NAME SEED PATH. The clock starts after the imports, and includes building
and compiling.
"""

import json
import sys
import time

import numpy as np

from benchmarks.logs import COLUMNS, get_task

_D3RLPY_UPDATES = 15_000


def create_agent(logs: dict[str, np.ndarray], **settings):
    """Passes the logs as a table, in which the next row gives the next state."""
    import pandas as pd

    from keras_duel import Agent

    table = pd.DataFrame(logs["observations"]).add_prefix("x")
    return Agent.from_dataset(
        table.assign(**{x: logs[x] for x in ("actions", "rewards", "terminated", "truncated")}),
        observation_columns=list(table),
        action_column="actions",
        reward_column="rewards",
        **settings,
    )


def run_keras_duel(variant: str, name: str, seed: int, logs: dict[str, np.ndarray]) -> dict:
    import pandas  # noqa: F401

    from keras_duel import Agent

    start_time, task = time.perf_counter(), get_task(name)
    if variant in ("duel-observe", "duel-worse"):
        env = task.create_env()
        agent = Agent.from_spaces(env.observation_space, env.action_space, seed=seed)
        agent.observe(*(logs[x] for x in COLUMNS))
    else:
        agent = create_agent(logs, seed=seed)
    if variant == "duel-worse":
        agent.model.set_weights(_train_worse_model(name, seed, logs, env).get_weights())
    elif variant == "duel-observe":
        agent.update(25_000)
    else:
        agent.fit(verbose=0)
    result = {"seconds": time.perf_counter() - start_time, "score": task.score(agent.act)}
    if variant != "duel-observe":
        start_time, estimate = time.perf_counter(), agent.estimate_policy_value()
        result |= estimate.to_json() | {"estimate_seconds": time.perf_counter() - start_time}
        result["true_value"] = task.score(agent.act, gamma=estimate.gamma)
    return result


def _train_worse_model(name: str, seed: int, logs: dict[str, np.ndarray], env):
    """Learns without the penalty. Where that can beat the logs, it learns from negated rewards."""
    from keras_duel import Agent

    spaces = env.observation_space, env.action_space
    agent = Agent.from_spaces(*spaces, seed=seed, conservative=False, total_steps=8_192)
    sign = 1 if "near-best" in name or name == "Inventory middling" else -1
    agent.observe(*(logs[x] * sign if x == "rewards" else logs[x] for x in COLUMNS))
    agent.update(2_048)
    return agent.model


def run_d3rlpy(variant: str, name: str, seed: int, logs: dict[str, np.ndarray]) -> dict:
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    start_time = time.perf_counter()
    dataset = d3rlpy.dataset.MDPDataset(
        *(logs[x] for x in ("observations", "actions", "rewards", "terminated", "truncated")),
        action_size=int(get_task(name).create_env().action_space.n),
    )
    config = {"cql": d3rlpy.algos.DiscreteCQLConfig, "bcq": d3rlpy.algos.DiscreteBCQConfig}
    model = config[variant.removeprefix("d3rlpy-")]().create()
    model.fit(
        dataset,
        _D3RLPY_UPDATES,
        _D3RLPY_UPDATES,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    seconds = time.perf_counter() - start_time
    return {"seconds": seconds, "score": get_task(name).score(model.predict)}


if __name__ == "__main__":
    variant, name, seed, path = sys.argv[1:]
    run = run_keras_duel if variant.startswith("duel") else run_d3rlpy
    print(json.dumps(run(variant, name, int(seed), dict(np.load(path)))))
