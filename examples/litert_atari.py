"""Play Pong, or any exported Atari policy, without TensorFlow: python litert_atari.py pong.tflite

Needs only: pip install ai-edge-litert ale-py gymnasium opencv-python-headless
"""

import json
import sys
from pathlib import Path

import ale_py
from ai_edge_litert.interpreter import Interpreter
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

path = sys.argv[1]
policy = Interpreter(path).get_signature_runner("serving_default")
manifest = json.loads(Path(f"{path}.json").read_bytes())
rules = manifest["protocol"]

env = ale_py.AtariEnv(
    rules["game"],
    frameskip=1,
    repeat_action_probability=rules["repeat_action_probability"],
    full_action_space=rules["full_action_space"],
    max_num_frames_per_episode=rules["max_num_frames_per_episode"],
)
env = AtariPreprocessing(env, noop_max=rules["noop_max"], frame_skip=rules["frame_skip"])
frames = manifest["preprocessing"]["frame_stack"]["frames"]
env = FrameStackObservation(env, frames, padding_type="zero")

observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    action = policy(observation=observation[None])["action"][0]
    observation, reward, terminated, truncated, _ = env.step(action)
    score, done = score + reward, terminated or truncated
print("Score:", score)
