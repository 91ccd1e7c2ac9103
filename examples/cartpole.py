"""Train on CartPole with the defaults, then play one episode."""

from keras_duel import Agent

agent = Agent("CartPole-v1", seed=0)
agent.fit()
print(agent.evaluate(episodes=20))

env = agent.make_env()
observation, _ = env.reset(seed=1)
score, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
    score, done = score + reward, terminated or truncated
print("One more episode:", score)
