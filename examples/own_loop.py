"""Drive the loop yourself, as a simulator that calls into the agent would."""

import gymnasium as gym

from keras_duel import Agent

STEPS = 40_000
env = gym.make("CartPole-v1")
agent = Agent.from_spaces(env.observation_space, env.action_space, total_steps=STEPS, seed=0)

observation, _ = env.reset(seed=0)
for step in range(STEPS):
    action = agent.act(observation, epsilon=max(0.02, 1 - step / 10_000))
    next_observation, reward, terminated, truncated, _ = env.step(action)
    agent.observe(observation, action, reward, next_observation, terminated, truncated)
    observation = env.reset()[0] if terminated or truncated else next_observation
    # One update for four steps; several to a call are much faster than one at a time.
    if step >= 1_000 and step % 32 == 0:
        agent.update(8)

print(agent.evaluate(episodes=20, env="CartPole-v1"))
