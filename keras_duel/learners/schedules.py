"""The learner's schedules, as pure functions of the settings and the counters."""

from keras_duel.config.settings import Config
from keras_duel.specs.environment import EnvironmentSpec
from keras_duel.utils.interpolation import interpolate_linearly

MAX_ITERATION_STEPS = 256
_MAX_GROUP_BYTES = 16 << 20
_MAX_GROUP_ACTIVATIONS = 16 << 20
_MAX_GROUP_SIZE = 512


def count_due_updates(config: Config, step: int) -> int:
    """Returns the total number of updates that the settings call for by `step`."""
    return max(step - config.learning_starts, 0) // config.train_interval * config.gradient_steps


def convert_updates_to_step(config: Config, updates: int) -> int:
    """Returns the environment step that corresponds to an update count.

    Schedules read this step, so they also advance when `update` runs on logged data.
    """
    return config.learning_starts + updates // config.gradient_steps * config.train_interval


def compute_priority_beta(config: Config, updates: int) -> float:
    step = convert_updates_to_step(config, updates)
    return interpolate_linearly(config.priority_beta, 1.0, step, config.total_steps)


def compute_learning_rate(config: Config, updates: int) -> float:
    """Decays in 100 discrete steps, because each change costs a call into TensorFlow."""
    elapsed = convert_updates_to_step(config, updates) - config.learning_starts
    percent = 100 * elapsed // max(config.total_steps - config.learning_starts, 1)
    fraction = interpolate_linearly(1.0, config.final_learning_rate_fraction, percent, 100)
    return config.learning_rate * fraction


def count_target_updates(config: Config, start_updates: int, stop_updates: int) -> int:
    """Returns how many target network updates are due between two update counts."""
    start, stop = (convert_updates_to_step(config, x) for x in (start_updates, stop_updates))
    return stop // config.target_update_interval - start // config.target_update_interval


def compute_max_group_size(config: Config, env_spec: EnvironmentSpec) -> int:
    """Returns how many batches are sampled at once, within the memory limits."""
    by_input = _MAX_GROUP_BYTES // (2 * config.batch_size * env_spec.observations.nbytes)
    activation_count = env_spec.count_activations(config.atom_count)
    by_activation = _MAX_GROUP_ACTIVATIONS // (config.batch_size * activation_count)
    return max(min(by_input, by_activation, _MAX_GROUP_SIZE), 1)


def compute_iteration_steps(config: Config, max_group_size: int) -> int:
    """Returns whole train intervals that fit in one group and within the target network's lag."""
    limit = min(MAX_ITERATION_STEPS, int(config.target_update_interval / config.tau))
    interval_count = min(limit // config.train_interval, max_group_size // config.gradient_steps)
    return max(interval_count, 1) * config.train_interval


def compute_statistics_interval(updates: int, row_count: int) -> int:
    """Returns the updates between fits of the statistics, which read every stored reward."""
    return (64 if updates < 2_048 else 256) << (row_count >> 17).bit_length()
