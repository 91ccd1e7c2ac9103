"""Rejects settings that cannot fit in memory, before anything large is allocated."""

import itertools
import math

import keras

from keras_duel.agent.features import create_features
from keras_duel.config.settings import Config
from keras_duel.replay.factory import estimate_replay_bytes, validate_min_buffer_size
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.memory import get_available_memory

# The online, target and acting weights, the gradient and two optimizer slots, in float32.
_BYTES_PER_PARAMETER = 6 * 4
# An update holds each activation for this state and the next, and its gradient.
_BYTES_PER_ACTIVATION = 3 * 4


def _estimate_parameter_count(config: Config, env_spec: EnvironmentSpec) -> int:
    """Counts the dense layers of the built-in model, which dominate its size."""
    features = create_features(env_spec.observations)
    image_sizes = [math.prod(feature.shape) for feature in features if feature.layout]
    vector_size = env_spec.observations.encoded_size - sum(image_sizes)
    widths = [vector_size, *config.hidden_units] if vector_size else [0]
    image_width = sum(
        size // 9 if config.image_torso == "nature" else 4_096 for size in image_sizes
    )
    stream_inputs = (1 + config.dueling) * (widths[-1] + image_width)
    torso_count = sum(map(math.prod, itertools.pairwise(widths)))
    output_count = env_spec.actions.num_actions * config.atom_count
    return torso_count + (1 + config.noisy_nets) * config.stream_units * (
        stream_inputs + output_count
    )


def check_memory(config: Config, env_spec: EnvironmentSpec, model: keras.Model | None) -> None:
    """Raises MemoryError if training needs more than is available. None is the built-in model."""
    validate_min_buffer_size(config, env_spec)
    parameter_count = model.count_params() if model else _estimate_parameter_count(config, env_spec)
    activation_count = env_spec.count_activations(config.atom_count) + config.atom_count**2
    activation_count += sum(config.hidden_units) + 2 * config.stream_units
    sample_bytes = 2 * env_spec.observations.nbytes + _BYTES_PER_ACTIVATION * activation_count
    replay_bytes, available = estimate_replay_bytes(config, env_spec), get_available_memory()
    suggested_size = int(config.buffer_size * 0.8 * available / replay_bytes)
    parts = [
        (
            replay_bytes,
            f"A replay buffer of buffer_size={config.buffer_size:,}",
            f"Use buffer_size={min(suggested_size, config.buffer_size // 2)} or less.",
        ),
        (
            _BYTES_PER_PARAMETER * parameter_count,
            f"Training a model of {parameter_count:,} parameters",
            "Lower hidden_units, stream_units or num_atoms, or pass a smaller model.",
        ),
        (
            sample_bytes * config.batch_size,
            f"An update with batch_size={config.batch_size:,}",
            "Lower batch_size.",
        ),
    ]
    if (total := sum(part[0] for part in parts)) > available:
        required, subject, fix = max(parts)
        raise MemoryError(
            f"{subject} needs {required / 2**30:.1f} GiB of an estimated {total / 2**30:.1f} in "
            f"all, and {available / 2**30:.1f} GiB of memory are available. {fix}"
        )
