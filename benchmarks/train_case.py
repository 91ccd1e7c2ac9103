"""Trains one contender on one case, in this process, and prints JSON.

The arguments are VARIANT CASE SEED SECONDS. keras_duel takes the case's steps with its defaults,
and SB3 takes SECONDS. Both clocks include building and compiling.
"""

import json
import sys
import time
import warnings

from benchmarks.cases import CASES, Case

# SB3's defaults copy the target network each 10,000 steps, which is slow for a short run.
_SB3_TUNED = {"learning_rate": 1e-3, "batch_size": 64, "target_update_interval": 500}


def run_keras_duel(case: Case, seed: int) -> dict:
    from keras_duel import Agent, LearningWarning

    with warnings.catch_warnings(record=True) as caught:
        start_time = time.perf_counter()
        agent = Agent(case.create_env, seed=seed, total_steps=case.total_steps)
        agent.fit(verbose=0)
    return {
        "seconds": time.perf_counter() - start_time,
        "steps": agent.steps,
        "score": case.score(agent.act),
        "warnings": [str(x.message) for x in caught if x.category is LearningWarning],
    }


def run_sb3(variant: str, case: Case, seed: int, seconds: float) -> dict:
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    start_time, env = time.perf_counter(), DummyVecEnv([case.create_env])
    if is_normalized := "normalized" in variant:
        env = VecNormalize(env)
    model = DQN("MlpPolicy", env, seed=seed, **_SB3_TUNED if "tuned" in variant else {})

    def should_continue(*_):
        fraction = (time.perf_counter() - start_time) / seconds
        model._total_timesteps = model.num_timesteps / fraction  # Schedules follow the clock.
        return fraction < 1

    def act(observations):
        inputs = env.normalize_obs(observations) if is_normalized else observations
        return model.predict(inputs, deterministic=True)[0]

    model.learn(10**9, callback=should_continue, log_interval=None)
    return {"seconds": seconds, "steps": model.num_timesteps, "score": case.score(act)}


if __name__ == "__main__":
    variant, name, seed, seconds = sys.argv[1:]
    if variant == "duel":
        result = run_keras_duel(CASES[name], int(seed))
    else:
        result = run_sb3(variant, CASES[name], int(seed), float(seconds))
    print(json.dumps(result))
