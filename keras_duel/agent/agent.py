"""The public `Agent`, which delegates to the other packages."""

import contextlib
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self, SupportsIndex

import gymnasium as gym
import keras
import numpy as np

from keras_duel.actors.exploration import ExplorationStrategy
from keras_duel.actors.observer import parse_transitions
from keras_duel.agent import fit_setup, persistence
from keras_duel.agent.builder import build_agent
from keras_duel.agent.call_guard import CallGuard, check_not_forked
from keras_duel.agent.estimation import estimate_agent_value
from keras_duel.agent.export_parts import export_parts
from keras_duel.agent.factories import Components
from keras_duel.agent.fit_loop import FitLoop
from keras_duel.agent.keras_checks import validate_compile_state
from keras_duel.agent.observing import add_observed_batch
from keras_duel.agent.parts import AgentParts
from keras_duel.agent.restore import restore_agent
from keras_duel.agent.runtime import Runtime
from keras_duel.analysis.evaluation import Evaluation
from keras_duel.analysis.policy_value import PolicyValueEstimate
from keras_duel.config.settings import Config
from keras_duel.datasets.columns import TableColumns
from keras_duel.datasets.loading import load_dataset
from keras_duel.deployment.exporter import ExportOptions
from keras_duel.deployment.pipeline import ExportReport
from keras_duel.envs.source import EnvLike
from keras_duel.learners.state import TrainingState
from keras_duel.losses.td_loss import TDLoss
from keras_duel.runs.callbacks import CallbackDispatcher
from keras_duel.runs.progress import ProgressDisplay
from keras_duel.runs.run_directory import lock_run_directory
from keras_duel.specs.action_selection import apply_epsilon
from keras_duel.utils.files import parse_path

type PathLike = str | os.PathLike[str]


class Agent:
    """A dueling Double DQN agent. Other settings give any variant down to plain DQN.

    Args:
        env: A Gymnasium id, a function that makes an environment, a `gymnasium.Env` or a
            `VectorEnv`.
        config: A `Config` or a preset name. Unset fields come from the `"atari"` preset for Atari
            games, from `"image"` for other large images, and from `"vector"` otherwise.
        model: Any Keras model from a batch of observations to Q-values `(batch, actions)`.
        optimizer: A Keras optimizer or its name.
        loss: A `TDLoss`; None is the one that `double` and `huber_delta` describe.
        exploration: An `ExplorationStrategy`; None is temporally extended epsilon-greedy.
        **overrides: Fields of `Config`.

    Example:
        agent = Agent("CartPole-v1", seed=0)
        agent.fit()
        print(agent.evaluate(episodes=20).mean)
    """

    def __init__(
        self,
        env: EnvLike,
        config: Config | str | None = None,
        *,
        model: keras.Model | None = None,
        optimizer: keras.Optimizer | str | None = None,
        loss: TDLoss | None = None,
        exploration: ExplorationStrategy | None = None,
        **overrides: Any,
    ) -> None:
        components = Components(model, optimizer, loss, exploration)
        self._guard = CallGuard()
        self._runtime = Runtime(build_agent(env, config, components, overrides))

    @classmethod
    def from_preset(cls, name: str, env: EnvLike, **overrides: Any) -> Self:
        """Creates an agent from a named preset.

        Args:
            name: A preset, such as `"dueling-2016"`.
            env: As for `Agent`.
            **overrides: Fields of `Config`, or other keyword arguments of `Agent`.
        """
        return cls(env, name, **overrides)

    @classmethod
    def from_spaces(
        cls,
        observation_space: gym.Space,
        action_space: gym.Space,
        config: Config | str | None = None,
        *,
        masked: bool = False,
        model: keras.Model | None = None,
        optimizer: keras.Optimizer | str | None = None,
        loss: TDLoss | None = None,
        **overrides: Any,
    ) -> Self:
        """Creates an agent with no environment, which learns through `observe` and `update`.

        Args:
            observation_space: The Gymnasium space of one observation, before frame stacking.
            action_space: A `Discrete`, `MultiDiscrete` or `MultiBinary` space.
            config: A `Config` or a preset name.
            masked: Whether `act` and `observe` take action masks.
            model: Any Keras model from a batch of observations to Q-values `(batch, actions)`.
            optimizer: A Keras optimizer or its name.
            loss: A `TDLoss`; None is the built-in one.
            **overrides: Fields of `Config`.

        Example:
            agent = Agent.from_spaces(env.observation_space, env.action_space, seed=0)
        """
        components, spaces = Components(model, optimizer, loss), (observation_space, action_space)
        return cls._from_parts(build_agent(None, config, components, overrides, spaces, masked))

    @classmethod
    def from_dataset(
        cls,
        source: Any,
        *,
        observation_columns: Sequence[str] | None = None,
        action_column: str | None = None,
        reward_column: str | None = None,
        terminated_column: str | None = None,
        truncated_column: str | None = None,
        episode_id_column: str | None = None,
        timestamp_column: str | None = None,
        next_observation_columns: Sequence[str] | None = None,
        action_mask_columns: Mapping[Any, str] | None = None,
        config: Config | str | None = None,
        model: keras.Model | None = None,
        optimizer: keras.Optimizer | str | None = None,
        loss: TDLoss | None = None,
        **overrides: Any,
    ) -> Self:
        """Creates an agent whose `fit()` learns from logs of past decisions.

        Args:
            source: A DataFrame, the path of a CSV or Parquet file, or a Minari dataset. A table has
                a row for each decision, and needs the next three arguments.
            observation_columns: What was known at the decision: numbers, or text categories.
            action_column: What was decided. The policy chooses among the values in it.
            reward_column: The reward that followed.
            terminated_column: Whether nothing follows the row. None takes a column named
                `terminated`, `terminal` or `done`, if there is one.
            truncated_column: Whether the episode's record stops at the row, though it could have
                gone on. None takes `truncated` or `timeout`.
            episode_id_column: The history, such as a shop, that the row belongs to. None takes
                `episode_id`, `episode` or `trajectory_id`.
            timestamp_column: Orders an episode's rows. None takes `timestamp`, or the row order.
            next_observation_columns: The state that followed. None takes the episode's next row.
            action_mask_columns: For an action, the column that says whether it was allowed.
            config: A `Config` or a preset name.
            model: Any Keras model from a batch of observations to Q-values `(batch, actions)`.
            optimizer: A Keras optimizer or its name.
            loss: A `TDLoss`; None is the built-in one.
            **overrides: Fields of `Config`.

        Example:
            agent = Agent.from_dataset("orders.csv", observation_columns=["stock", "region"],
                                       action_column="order", reward_column="profit")
        """
        columns = TableColumns(
            *(observation_columns, action_column, reward_column),
            *(terminated_column, truncated_column, episode_id_column, timestamp_column),
            *(next_observation_columns, action_mask_columns),
        )
        components, dataset = Components(model, optimizer, loss), load_dataset(source, columns)
        return cls._from_parts(build_agent(None, config, components, overrides, dataset=dataset))

    @classmethod
    def _from_parts(cls, parts: AgentParts) -> Self:
        agent = cls.__new__(cls)
        agent._guard, agent._runtime = CallGuard(), Runtime(parts)
        return agent

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        env: EnvLike | None = None,
        custom_objects: dict[str, Any] | None = None,
        best: bool = False,
        replay: bool = True,
        **overrides: Any,
    ) -> Self:
        """Loads a saved agent, or the newest checkpoint of a run, which `fit()` then continues.

        Args:
            path: A directory from `save`, a run directory (even a live one), or a checkpoint.
            env: The environment, if it was not given by a registered id.
            custom_objects: Unregistered classes and functions of the model, the optimizer, the
                loss or the exploration strategy, by name.
            best: Load the run's best policy instead of its latest.
            replay: False skips the replay buffer, which acting and evaluating do not need.
            **overrides: Fields of `Config`. A larger `total_steps` extends the run in place. With
                any other change, `best` or `replay=False`, `fit` starts a new run directory.
        """
        return cls._from_parts(
            restore_agent(parse_path(path), env, custom_objects, best, replay, overrides)
        )

    @property
    def model(self) -> keras.Model:
        """The online network."""
        return self._state.model

    @property
    def config(self) -> Config:
        """The resolved settings."""
        return self._state.config

    @property
    def steps(self) -> int:
        """The number of environment steps taken or observed."""
        return self._state.progress.steps

    @property
    def updates(self) -> int:
        """The number of gradient steps taken."""
        return self._state.progress.updates

    @property
    def _parts(self) -> AgentParts:
        return self._runtime.parts

    @property
    def _state(self) -> TrainingState:
        return self._parts.state

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise TypeError(
            "An Agent cannot be pickled or copied, because it holds environments and compiled "
            "graphs. Use agent.save(path) and Agent.load(path)."
        )

    def fit(
        self,
        steps: int | None = None,
        *,
        run_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: str | int = "auto",
    ) -> keras.callbacks.History:
        """Trains for `steps` more environment steps, or up to `config.total_steps`.

        Args:
            steps: Rounded up to a whole step of all the environments.
            run_dir: A directory for metrics and checkpoints, which later calls also use. If it
                contains the run that the same call started earlier, that run is continued.
            callbacks: Keras callbacks. An epoch is `config.log_interval` steps.
            verbose: 0 is silent, 1 a progress bar, 2 plain lines; `"auto"` is a bar on a terminal.
        """
        step_count = None if steps is None else _parse_count("steps", steps)
        with self._guard.enter("fit"), contextlib.ExitStack() as stack:
            dispatcher = CallbackDispatcher(callbacks, self._guard.allow_nested_calls)
            display, total_steps = ProgressDisplay(verbose), self.config.total_steps
            directory = fit_setup.prepare_fit(self._parts, run_dir, step_count, dispatcher, display)
            if directory:
                stack.enter_context(lock_run_directory(directory))
                if persistence.attach_to_run(directory, self._parts):
                    self._runtime = Runtime(self._parts)
                    display.print_message(f"Continuing {directory} from step {self.steps:,}.")
            fit_setup.begin_training(self._parts, display)
            start_step = self.steps - self._parts.binding.journal.lag
            final_step = self._state.progress.start_step + total_steps
            display.total_steps = final_step if step_count is None else start_step + step_count
            if directory:
                fit_setup.initialize_run(directory, self._runtime, display.total_steps)

            FitLoop(self._runtime, dispatcher, display).run(display.total_steps)
        return dispatcher.history

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
        trajectory_id: Any = None,
    ) -> None:
        """Adds one transition to the replay buffer, or a batch of them in chronological order.

        Args:
            obs: The observation that was acted on.
            action: The member of the action space that was taken.
            reward: The reward that followed.
            next_obs: The observation that followed; at the end of an episode, its last one.
            terminated: Whether the episode reached a terminal state, which has no future value.
            truncated: Whether the episode was stopped for another reason, such as a time limit.
            action_mask: The actions that were allowed in `obs`.
            next_action_mask: The actions allowed in `next_obs`. A masked agent needs it, unless
                the episode ended, or a later row of the batch gives it as its `action_mask`.
            trajectory_id: The environment or episode of each row, if several are interleaved.

        Example:
            next_obs, reward, terminated, truncated, _ = env.step(action)
            agent.observe(obs, action, reward, next_obs, terminated, truncated)
        """
        with self._guard.enter("observe"):
            transition = obs, action, reward, next_obs, terminated, truncated
            batch = parse_transitions(
                self._state.env_spec, *transition, action_mask, next_action_mask, trajectory_id
            )
            add_observed_batch(self._runtime, batch)

    def update(self, n: int = 1) -> dict[str, float]:
        """Trains on the replay buffer, and returns the mean of each metric, such as `loss`.

        Args:
            n: The number of gradient steps.
        """
        if not len(self._state.replay):
            raise ValueError(
                "update() needs transitions, and the replay buffer is empty. Call observe() first."
            )
        with self._guard.enter("update"):
            validate_compile_state(self.model, self._state.optimizer.keras_optimizer)
            self._runtime.discard_iteration()
            self._parts.is_best = False
            self._runtime.learner.update(_parse_count("n", n))
            return self._runtime.learner.metrics.pop_means()

    def q_values(self, obs: Any) -> np.ndarray:
        """Returns unmasked float32 Q-values: `(actions,)`, or `(batch, actions)` for a batch.

        Args:
            obs: One observation or a batch, as `make_env()` returns them.
        """
        check_not_forked()
        arrays, is_single = self._state.env_spec.observations.parse_batch(obs)
        greedy, q_values = self._runtime.policy(arrays, None)
        self._runtime.decision_log.record(arrays, None if self._state.env_spec.masked else greedy)
        return (q_values[0] if is_single else q_values).astype(np.float32)

    def predict_return_distribution(self, obs: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ascending support of the discounted return, and its probabilities.

        Each is `(actions, atoms)`, or `(batch, actions, atoms)` for a batch. The mean is Q.

        Args:
            obs: One observation or a batch, as `make_env()` returns them.

        Example:
            support, probabilities = agent.predict_return_distribution(obs)
            loss_probability = (probabilities * (support < 0)).sum(axis=-1)
        """
        if self.config.head_type == "scalar":
            raise ValueError(
                'predict_return_distribution() needs head_type="quantile" or "categorical". This '
                'agent has head_type="scalar", which predicts only the mean. Train a new agent.'
            )
        check_not_forked()
        arrays, is_single = self._state.env_spec.observations.parse_batch(obs)
        distributions = self._runtime.policy.compute_distributions(arrays)
        support, probabilities = distributions[0] if is_single else distributions.swapaxes(0, 1)
        return support, probabilities

    def act(self, obs: Any, *, action_mask: Any = None, epsilon: float = 0.0) -> Any:
        """Returns a member of the action space for one observation, or an array for a batch.

        Args:
            obs: One observation or a batch, as `make_env()` returns them.
            action_mask: 1 or True for each allowed action; one mask for each observation.
            epsilon: The probability of a random allowed action instead of the greedy one.
        """
        if not 0 <= epsilon <= 1:
            raise ValueError(f"epsilon must be between 0 and 1. Received: {epsilon!r}.")
        check_not_forked()
        state, actions = self._state, self._state.env_spec.actions
        arrays, masks, is_single = state.env_spec.parse_inputs(obs, action_mask)
        greedy, _ = self._runtime.policy(arrays, masks)
        indices = apply_epsilon(greedy, masks, actions.num_actions, epsilon, state.action_rng)
        self._runtime.decision_log.record(arrays, indices)
        return actions.get_action(indices[0]) if is_single else actions.get_action_array(indices)

    def make_env(self, **kwargs: Any) -> gym.Env:
        """Returns an environment whose observations are what `act` and the exports take.

        It is new if the agent has an id or a factory. Otherwise it is the agent's own instance, and
        using it truncates the open training episode.

        Args:
            **kwargs: Passed to `gymnasium.make` or to the factory, such as `render_mode`.
        """
        return self._parts.open_source().create_env(self._state.env_spec, **kwargs)

    def evaluate(
        self, episodes: int = 10, *, env: EnvLike | None = None, seed: int | None = None
    ) -> Evaluation:
        """Plays whole episodes with the current weights.

        Args:
            episodes: The number of episodes.
            env: Another environment with the same spaces; None is the agent's own.
            seed: Determines the episodes; None uses the agent's seed.
        """
        with self._guard.enter("evaluate"):
            return self._runtime.evaluate(episodes, env, seed)

    def estimate_policy_value(self) -> PolicyValueEstimate:
        """Estimates the greedy policy's discounted return from the logs, beside their own.

        It takes about as long as training did, and leaves the agent as it is.
        """
        with self._guard.enter("estimate_policy_value"):
            return estimate_agent_value(self._runtime)

    def save(self, path: PathLike, *, policy_only: bool = False) -> None:
        """Writes the whole training state atomically.

        Args:
            path: A directory. Only this agent's own earlier state in it is replaced.
            policy_only: Omit the replay buffer, the target network and the optimizer's state.
        """
        with self._guard.enter("save"):
            persistence.save_agent(parse_path(path), self._parts, policy_only)

    def export(
        self,
        path: PathLike,
        *,
        versioned: bool = False,
        quantize: str | None = None,
        calibration: Any = None,
        include_run_data: bool = False,
        target_runtime: str | None = None,
    ) -> ExportReport:
        """Writes a `.tflite` or `.onnx` file, or else a SavedModel, verified against the model.

        Args:
            path: The destination. Only an earlier export is ever replaced.
            versioned: Write the next numbered directory under `path`, as TF Serving expects.
            quantize: For LiteRT: None, `"float16"`, `"dynamic"` or `"int8"`.
            calibration: A batch of observations for `"int8"`; None samples the replay buffer.
            include_run_data: Put `env_kwargs` in the manifest, and use real observations as test
                vectors and warm-up requests. By default an export contains neither.
            target_runtime: For `.tflite`: `"litert"` (or None), `"litert_micro"` or `"litert_js"`.
        """
        options = ExportOptions(versioned, quantize, calibration, include_run_data, target_runtime)
        with self._guard.enter("export"):
            return export_parts(self._parts, parse_path(path), options)

    def close(self) -> None:
        """Closes the environments that the agent created, and releases its working memory.

        Environments that were passed in stay open. The agent can still act, save and export.
        """
        with self._guard.enter("close"):
            if self._parts.source:
                self._parts.source.close()
            self._runtime = Runtime(self._parts)


def _parse_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or value < 0 or value % 1:
        raise ValueError(f"{name} must be a whole number of at least 0. Received: {value!r}.")
    return int(float(value))
