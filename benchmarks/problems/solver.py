"""The best and the myopic policy of a `Problem`, and a simulator that scores any policy."""

import numpy as np

from benchmarks.problems.base import Problem

_MAX_SWEEPS = 2_000


def build_tables(problem: Problem):
    """Returns next states `(noises, states, actions)`, and expected rewards `(states, actions)`.

    The index one past the last state stands for termination.
    """
    sizes, actions = problem.state_sizes, np.arange(problem.action_space.n)
    states = tuple(x.reshape(-1, 1) for x in np.indices(sizes))
    next_indices, rewards = [], np.zeros((np.prod(sizes), len(actions)))
    for noise, probability in enumerate(problem.noise_probabilities):
        next_states, reward, terminated = problem.compute_transition(states, actions, noise)
        indices = np.ravel_multi_index(next_states, sizes, mode="clip")
        next_indices.append(np.where(terminated, len(rewards), indices).astype(np.int32))
        rewards += probability * reward
    return np.array(next_indices), rewards


def solve_problem(problem: Problem) -> dict[str, np.ndarray]:
    """Returns the action in each state of the best and of the myopic policy.

    The best policy maximises the undiscounted reward. Like an agent, it does not know when an
    episode is truncated. The myopic policy maximises the expected reward of `myopic_horizon` steps.
    """
    next_indices, rewards = build_tables(problem)
    values, policies = np.zeros(len(rewards) + 1), {}
    for sweep in range(1, _MAX_SWEEPS):
        pairs = zip(problem.noise_probabilities, next_indices, strict=True)
        q_values = rewards + sum(probability * values[x] for probability, x in pairs)
        policies["best"] = q_values.argmax(axis=1).reshape(problem.state_sizes)
        if sweep == problem.myopic_horizon:
            policies["myopic"] = policies["best"]
        changes = q_values.max(axis=1) - values[:-1]
        values[:-1] += changes
        if np.ptp(changes) < 1e-6 * np.ptp(rewards):
            break
    return policies


def simulate_policy(
    problem: Problem, select_actions, episode_count: int = 2_000, gamma: float = 1.0
) -> float:
    """Returns the mean return of a function of states. Every policy gets the same noise."""
    states = tuple(np.full(episode_count, x) for x in problem.initial_state)
    is_running, total = np.ones(episode_count, bool), 0.0
    shape = problem.episode_length, episode_count
    for step, noises in enumerate(problem.sample_noises(np.random.default_rng(0), shape)):
        transition = problem.compute_transition(states, select_actions(states), noises)
        states, rewards, terminated = transition
        total += gamma**step * rewards[is_running].sum()
        is_running &= np.logical_not(terminated)
    return total / episode_count


def score_table(problem: Problem, table: np.ndarray) -> float:
    def select_actions(states):
        return table.ravel()[np.ravel_multi_index(states, table.shape, mode="clip")]

    return simulate_policy(problem, select_actions)


def score_agent(problem: Problem, act, **options) -> float:
    """Scores a function from a batch of observations to actions."""

    def select_actions(states):
        elements = problem.compute_observation(states)
        return act(np.stack(elements, axis=1).astype(problem.observation_space.dtype))

    return simulate_policy(problem, select_actions, **options)
