"""Train on an Atari game: python atari.py [ID [PRESET]]. Run it again to continue."""

import sys

from keras_duel import Agent

game = sys.argv[1] if len(sys.argv) > 1 else "PongNoFrameskip-v4"
preset = sys.argv[2] if len(sys.argv) > 2 else "atari"

agent = Agent.from_preset(preset, game, seed=0)
agent.fit(run_dir=f"runs/{game}-{preset}")
evaluation = agent.evaluate(episodes=30)
print(evaluation)
print(evaluation.protocol)
