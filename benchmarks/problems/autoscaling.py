"""A queue of jobs in front of a pool of rented servers."""

import numpy as np
from gymnasium import spaces

from benchmarks.problems.base import Problem, clip


class Autoscaling(Problem):
    """Stops or starts one server a minute, while the traffic drifts. Costs are in dollars.

    A server finishes 2 batches of 600 jobs a minute, from the minute after its start. It costs
    $0.004 a minute and $0.01 to start. A waiting batch costs $0.0005 a minute, and one that does
    not fit in the queue $0.02.
    """

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(3)
    state_sizes = 61, 9, 5
    initial_state = 0, 3, 2
    # The traffic level's change (-1, 0, 1), times the deviation of the arrivals (-2 to 2).
    noise_probabilities = np.outer([0.04, 0.92, 0.04], [0.1, 0.2, 0.4, 0.2, 0.1]).ravel()
    episode_length = 360
    myopic_horizon = 2

    def compute_transition(self, state, action, noise):
        queue, servers, traffic = state
        backlog = queue + (2 + 2 * traffic) + (noise % 5 - 2) - 2 * servers
        next_queue, next_servers = clip(backlog, 0, 60), clip(servers + action - 1, 0, 8)
        dropped = (backlog - 60) * (backlog > 60)
        rent = 0.004 * servers + 0.01 * (next_servers > servers)
        next_state = next_queue, next_servers, clip(traffic + noise // 5 - 1, 0, 4)
        return next_state, -(rent + 0.0005 * next_queue + 0.02 * dropped), False

    def compute_observation(self, state):
        """Jobs waiting, servers running, and jobs arriving per second."""
        queue, servers, traffic = state
        return 600 * queue, servers, 20 + 20 * traffic
