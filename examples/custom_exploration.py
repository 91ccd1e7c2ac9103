"""Train with your own exploration: Boltzmann sampling, with a temperature for each episode."""

import keras
import numpy as np

from keras_duel import Agent, ExplorationStrategy


@keras.saving.register_keras_serializable("examples")
class BoltzmannExploration(ExplorationStrategy):
    """Samples from softmax(Q / temperature). Some episodes explore much more than others."""

    def __init__(self, min_temperature=0.01, max_temperature=1.0):
        self.min_temperature = min_temperature
        self.max_temperature = max_temperature

    def build(self):
        # Attributes created here are saved in checkpoints, and restored on resume.
        self.env_rngs = self.rng.spawn(self.num_envs)
        self.temperatures = np.ones(self.num_envs)

    def reset(self, env_indices):
        log_range = np.log([self.min_temperature, self.max_temperature])
        for index in env_indices:
            self.temperatures[index] = np.exp(self.env_rngs[index].uniform(*log_range))

    def select_actions(self, q_values, action_masks, env_indices, step):
        # The argmax of the logits plus Gumbel noise is a sample from their softmax.
        noise = [self.env_rngs[index].gumbel(size=self.num_actions) for index in env_indices]
        scores = q_values / self.temperatures[env_indices, None] + noise
        return np.where(action_masks, scores, -np.inf).argmax(axis=1)


agent = Agent("CartPole-v1", exploration=BoltzmannExploration(), total_steps=30_000, seed=0)
agent.fit(run_dir="runs/custom-exploration")
print(Agent.load("runs/custom-exploration").evaluate(episodes=20))
