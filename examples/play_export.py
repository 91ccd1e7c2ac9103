"""Play CartPole with any export of a policy: python play_export.py cartpole.onnx

An .onnx or .tflite file needs no TensorFlow; docs/deployment.md gives the installation.
"""

import sys

import gymnasium as gym

import keras_duel as kd

policy = kd.load_policy(sys.argv[1])

env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
    score, done = score + reward, terminated or truncated
print("Score:", score)
