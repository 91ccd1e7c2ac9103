"""Tianshou's dueling Double DQN, driven by a bare loop that skips its trainer's logging."""

import ale_py  # noqa: F401  (registers the Atari ids)
import gymnasium as gym
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.env.atari.atari_network import DQNet
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

from benchmarks import workloads


class DuelingNature(torch.nn.Module):
    def __init__(self, actions, width):
        super().__init__()
        self.torso = DQNet(4, 84, 84, actions, features_only=True)
        self.streams = create_dueling_net(3136, actions, [], width)

    def forward(self, obs, state=None, info=None):
        return self.streams(self.torso(obs)[0])


def create_dueling_net(inputs, actions, shared, width):
    stream = {"hidden_sizes": [width]}
    return Net(
        state_shape=inputs,
        action_shape=actions,
        hidden_sizes=shared,
        dueling_param=(stream, stream),
    )


def create_trainer(workload, variant):
    if variant == "tianshou-1-thread":
        torch.set_num_threads(1)

    def make_env():
        if not workload.atari:
            return gym.make(workload.env)
        return FrameStackObservation(AtariPreprocessing(gym.make(workload.env, frameskip=1)), 4)

    env = make_env()
    actions, width = int(env.action_space.n), workload.width
    if workload.atari:
        network = DuelingNature(actions, width)
    else:
        network = create_dueling_net(env.observation_space.shape, actions, [width], width)
    policy = DiscreteQLearningPolicy(
        model=network, action_space=env.action_space, eps_training=workloads.EPSILON
    )
    updates_per_step = workload.gradient_steps / workload.train_interval
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=workloads.LEARNING_RATE),
        target_update_freq=int(workloads.TARGET_INTERVAL * updates_per_step),
        is_double=True,
        huber_loss_delta=1.0,
    )
    buffer = VectorReplayBuffer(workloads.BUFFER_SIZE, workload.num_envs)
    envs = DummyVectorEnv([make_env] * workload.num_envs)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.reset()

    def train(steps):
        with policy_within_training_step(policy):
            for _ in range(steps // workload.train_interval):
                collector.collect(n_step=workload.train_interval)
                if collector.collect_step > workloads.WARM_UP:
                    for _ in range(workload.gradient_steps):
                        algorithm.update(buffer, workload.batch_size)

    return train
