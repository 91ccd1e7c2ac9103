"""Times one library on CartPole with a sleep in each step, in this process, and prints JSON.

The arguments are VARIANT WORKERS MIN_MILLISECONDS MAX_MILLISECONDS SECONDS. The variants are sb3,
duel, and duel-ray, which runs on two local nodes and then kills one.
"""

import contextlib
import json
import random
import sys
import time

import gymnasium as gym

from benchmarks.measure import steps_per_second

ENV_COUNT, ITERATION_STEPS = 32, 256


class Delay(gym.Wrapper):
    def __init__(self, min_seconds: float, max_seconds: float):
        super().__init__(gym.make("CartPole-v1"))
        self._bounds = min_seconds, max_seconds

    def step(self, action):
        time.sleep(random.uniform(*self._bounds))
        return self.env.step(action)


def measure_sb3(create_env, worker_count: int, seconds: float) -> dict:
    """SB3 has one environment in each process. It makes the updates of our defaults."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    with contextlib.closing(SubprocVecEnv([create_env] * worker_count, "fork")) as env:
        model = DQN(
            "MlpPolicy",
            env,
            policy_kwargs={"net_arch": [128, 128]},
            learning_starts=1_000,
            batch_size=128,
            train_freq=1,
            gradient_steps=worker_count // 4,
        )

        def train(steps):
            model.learn(steps, reset_num_timesteps=False, log_interval=None)

        return {"rate": steps_per_second(train, ITERATION_STEPS, seconds)}


def measure_duel(create_env, worker_count: int, seconds: float, uses_ray: bool) -> dict:
    from keras_duel import Agent
    from keras_duel.utils.ray_session import confine_to_this_machine

    with contextlib.ExitStack() as stack:
        settings = {"num_envs": ENV_COUNT, "num_workers": worker_count, "seed": 0}
        if uses_ray:
            from ray.cluster_utils import Cluster

            stack.enter_context(confine_to_this_machine())
            options = {"num_cpus": 1, "object_store_memory": 100 << 20}
            cluster = Cluster(True, head_node_args=options | {"include_dashboard": False})
            stack.callback(cluster.shutdown)
            node, settings["ray_address"] = cluster.add_node(**options), cluster.address
        agent = stack.enter_context(contextlib.closing(Agent(create_env, **settings)))
        result = {
            "rate": steps_per_second(lambda n: agent.fit(n, verbose=0), ITERATION_STEPS, seconds)
        }
        if uses_ray:
            cluster.remove_node(node, allow_graceful=False)
            result["restarts"] = agent.fit(2_048, verbose=0).history["worker_restarts"][-1]
        return result


if __name__ == "__main__":
    variant, (worker_count, low, high, seconds) = sys.argv[1], map(int, sys.argv[2:])
    arguments = lambda: Delay(low / 1_000, high / 1_000), worker_count, seconds
    is_duel = variant.startswith("duel")
    print(
        json.dumps(
            measure_duel(*arguments, "ray" in variant) if is_duel else measure_sb3(*arguments)
        )
    )
