"""Stable-Baselines3 and SBX, which share an interface. Both run plain single-stream DQN."""

import ale_py  # noqa: F401  (registers the Atari ids)
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from benchmarks import workloads


class AleVecEnv(VecEnv):
    """Gives SB3 the C++ emulator pool that keras_duel uses; it is faster than SB3's wrappers."""

    def __init__(self, env_id, num_envs):
        self.pool = gym.make_vec(env_id, num_envs, autoreset_mode="SameStep")
        spaces = self.pool.single_observation_space, self.pool.single_action_space
        super().__init__(num_envs, *spaces)

    def reset(self):
        return self.pool.reset(seed=0)[0]

    def step_async(self, actions):
        self.pool.send(np.asarray(actions, np.int64))

    def step_wait(self):
        observations, rewards, terminated, truncated, _ = self.pool.recv()
        return observations, rewards, terminated | truncated, [{} for _ in rewards]

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    close = set_attr = env_method = None


def build(workload, variant="sb3"):
    if workload.atari:
        env = AleVecEnv(workload.env, workload.num_envs)
    else:
        env = DummyVecEnv([lambda: gym.make(workload.env)] * workload.num_envs)
    if variant == "sb3-1-thread":
        torch.set_num_threads(1)
    if variant == "sbx":
        from sbx import DQN as algorithm
    else:
        algorithm = DQN
    if workload.images:
        policy, network = "CnnPolicy", {"net_arch": [workload.width]} if variant == "sbx" else {}
    else:
        keyed = isinstance(env.observation_space, gym.spaces.Dict)
        policy = "MultiInputPolicy" if keyed else "MlpPolicy"
        network = {"net_arch": [workload.width] * 2}
    return algorithm(
        policy,
        env,
        policy_kwargs=network,
        learning_rate=workloads.LEARNING_RATE,
        buffer_size=workloads.BUFFER_SIZE,
        learning_starts=workloads.WARM_UP,
        batch_size=workload.batch_size,
        train_freq=workload.train_interval // workload.num_envs,
        gradient_steps=workload.gradient_steps,
        target_update_interval=workloads.TARGET_INTERVAL,
        exploration_initial_eps=workloads.EPSILON,
        exploration_final_eps=workloads.EPSILON,
        seed=0,
    )


def create_trainer(workload, variant):
    model = build(workload, variant)
    return lambda steps: model.learn(steps, reset_num_timesteps=False, log_interval=None)
