"""The compiled and open objects of an agent. Each is created on first use, and none is saved."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from keras_duel.actors.async_collector import AsyncCollector
from keras_duel.actors.collector import Collector
from keras_duel.actors.dataset_source import DatasetSource
from keras_duel.actors.decision_log import DecisionLog
from keras_duel.actors.policy import Policy
from keras_duel.agent.parts import AgentParts
from keras_duel.analysis.evaluation import Evaluation, evaluate_policy
from keras_duel.compilation.weight_copies import WeightSnapshot
from keras_duel.datasets.transitions import TrajectoryLinker
from keras_duel.envs.source import EnvLike, create_override_source
from keras_duel.learners.learner import Learner
from keras_duel.learners.trainer import Trainer
from keras_duel.networks.divergence import check_finite_weights


class Runtime:
    """Is replaced whenever `parts.state` is."""

    def __init__(self, parts: AgentParts) -> None:
        self.parts, self._state = parts, parts.state
        self.decision_log = DecisionLog()

    @functools.cached_property
    def policy(self) -> Policy:
        return Policy(self._state.q_network, self._state.env_spec)

    @functools.cached_property
    def linker(self) -> TrajectoryLinker:
        return TrajectoryLinker(first_env_index=self._state.config.num_envs)

    @functools.cached_property
    def learner(self) -> Learner:
        return Learner(self._state)

    @functools.cached_property
    def collector(self) -> Collector:
        state, source = self._state, self.parts.open_source()
        source.configure(state.config)
        pool, snapshot = (
            source.create_training_pool(state.env_spec),
            WeightSnapshot(self.learner.step.network, state.config.num_envs),
        )
        is_async = state.config.num_workers and state.exploration.supports_async
        return (AsyncCollector if is_async else Collector)(
            pool,
            snapshot,
            state.exploration,
            state.replay,
            state.progress,
            state.config,
            source.find_time_limit(),
        )

    @functools.cached_property
    def experience(self) -> Collector | DatasetSource:
        return DatasetSource(self._state.progress) if self.parts.is_offline else self.collector

    @functools.cached_property
    def trainer(self) -> Trainer:
        return Trainer(self._state, self.learner, self.experience)

    def discard_iteration(self) -> None:
        """Drops the trainer's open iteration, before steps or updates are made outside it."""
        vars(self).pop("trainer", None)

    def evaluate(
        self,
        episodes: int,
        env: EnvLike | None = None,
        seed: int | None = None,
        on_step: Callable[[], object] = lambda: None,
    ) -> Evaluation:
        """Implements `Agent.evaluate`. `on_step` runs before each step, and may raise."""

        def policy_fn(
            arrays: list[np.ndarray], masks: np.ndarray | None
        ) -> tuple[np.ndarray, np.ndarray]:
            on_step()
            return policy(arrays, masks)

        parts, state = self.parts, self._state
        check_finite_weights(state.model)
        policy = self.policy.freeze(state.config.num_envs)
        longest = state.progress.find_longest_recent_episode()
        with contextlib.ExitStack() as stack:
            if env is None:
                source = parts.open_source()
            else:
                source = create_override_source(env, parts.record.env.id, state.config)
                stack.callback(source.close)
                state.env_spec.check_compatible(*source.spaces)
                if parts.source and parts.source.shares_env_with(source):
                    parts.source.truncate_training_episodes()
                    stack.pop_all()  # Training still needs it.
            return evaluate_policy(
                policy_fn, state.env_spec, source, state.config, episodes, seed, longest
            )
