"""The steps per second that the Atari workloads would reach if only their arithmetic counted.

python -m benchmarks.floor
"""

import tensorflow as tf

from benchmarks.latency import measure_microseconds

# Multiply-adds of one forward pass of the Nature network.
FIRST_LAYER = 20 * 20 * 32 * (8 * 8 * 4)
TORSO = FIRST_LAYER + 9 * 9 * 64 * (4 * 4 * 32) + 7 * 7 * 64 * (3 * 3 * 64)
STREAM = 3_136 * 512
SAMPLES_PER_STEP = 8


def operations_per_step(dueling_double: bool) -> int:
    forward = TORSO + STREAM * (2 if dueling_double else 1)
    # The target, the online pass, a backward pass worth two, and Double's choice of action.
    update = forward * (5 if dueling_double else 4) - FIRST_LAYER
    return 2 * (SAMPLES_PER_STEP * update + forward)


def peak_operations_per_second(dtype: tf.DType, size: int = 2_048) -> float:
    matrix = tf.cast(tf.random.normal((size, size)), dtype)
    return 2 * size**3 / measure_microseconds(lambda: matrix @ matrix, seconds=2) * 1e6


if __name__ == "__main__":
    for dtype in tf.bfloat16, tf.float32:
        peak = peak_operations_per_second(dtype)
        plain, dueling = (peak / operations_per_step(kind) for kind in (False, True))
        print(
            f"{dtype.name}: {peak / 1e9:.0f} GFLOP/s; DQN {plain:.0f}, dueling Double {dueling:.0f}"
        )
