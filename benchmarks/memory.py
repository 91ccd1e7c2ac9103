"""Memory kept by closed agents, and the peak for very large discrete spaces.

python -m benchmarks.memory
"""

import gc
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import keras
import psutil
import tyro

from keras_duel import Agent, DuelingQModel


class RandomStates(gym.Env):
    def __init__(self, state_count: int, action_count: int) -> None:
        self.observation_space = gym.spaces.Discrete(state_count)
        self.action_space = gym.spaces.Discrete(action_count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(self.observation_space.n), {}

    def step(self, action):
        return self.reset()[0], float(action % 2), self.np_random.random() < 0.1, False, {}


def create_arguments(kind: str, index: int) -> dict:
    if kind == "a custom torso":
        return {"model": DuelingQModel(2, keras.Sequential([keras.layers.Dense(64, "relu")]))}
    if kind == "a new network shape each":
        return {"stream_units": 64 + index}
    return {"learning_rate": 1e-4 * (1 + index), "gamma": 0.99 - 1e-4 * index}


def measure_kept_mib(kind: str, agent_count: int) -> float:
    """Returns the growth of resident memory for each agent after the first."""
    sizes = []
    for index in range(agent_count + 1):
        agent = Agent("CartPole-v1", seed=index, **create_arguments(kind, index))
        agent.fit(1_300, verbose=0)
        agent.evaluate(1)
        agent.close()
        if index in (0, agent_count):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
    return (sizes[1] - sizes[0]) / agent_count / 2**20


def measure_peak_gib(state_count: int, action_count: int) -> float:
    agent = Agent(lambda: RandomStates(state_count, action_count), seed=0)
    agent.fit(1_100, verbose=0)
    agent.evaluate(10)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(agents: int = 200) -> None:
    """Runs each measurement in its own process."""
    for function, *arguments in (
        (measure_peak_gib, 100_000, 2),
        (measure_peak_gib, 2, 65_536),
        (measure_kept_mib, "other learning rates and discounts", agents),
        (measure_kept_mib, "a custom torso", agents // 2),
        (measure_kept_mib, "a new network shape each", 5),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            result = executor.submit(function, *arguments).result()
        print(f"{function.__name__}{tuple(arguments)}: {result:.2f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
