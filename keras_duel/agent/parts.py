"""What an `Agent` consists of, whether it is new or loaded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_duel.agent.factories import Components
from keras_duel.agent.memory_estimate import check_memory
from keras_duel.envs.source import EnvSource, create_saved_source
from keras_duel.learners.state import TrainingState
from keras_duel.replay.factory import create_replay_buffer
from keras_duel.runs.journal import FitJournal
from keras_duel.runs.record import AgentRecord, Origin


@dataclass
class RunBinding:
    """Relates an agent to files on disk.

    Attributes:
        directory: The run directory that `fit` writes to.
        parent_directory: The run that the agent was loaded from and no longer continues.
        base_id: The checkpoint that the agent was loaded from.
        own_ids: The checkpoints whose whole content the agent has: it wrote or fully loaded them.
        latest_id: The last of those that belongs to a run or was loaded.
        origin: The state from which the run started.
        saved_digest: Identifies the state that was last written to `directory`.
    """

    directory: Path | None = None
    parent_directory: Path | None = None
    base_id: str | None = None
    own_ids: set[str] = field(default_factory=set)
    latest_id: str | None = None
    origin: Origin | None = None
    saved_digest: object = None
    journal: FitJournal = field(default_factory=lambda: FitJournal([]))


@dataclass
class AgentParts:
    """The state, its description, and the objects that the user supplied.

    Attributes:
        source: None until a loaded agent needs its environment, or if it has none.
        has_random_seed: The seed was drawn, so the agent may continue a run with another.
        is_verified: The components are known to survive saving and loading.
        warned_causes: The reasons for not learning that the user has been warned about.
        sample_saved_states: Replaces the replay buffer as the source of an export's test states.
        is_best: The weights are those of a run's best policy, and have not been trained since.
    """

    state: TrainingState
    record: AgentRecord
    components: Components
    source: EnvSource | None
    has_random_seed: bool = False
    is_verified: bool = True
    binding: RunBinding = field(default_factory=RunBinding)
    warned_causes: set[str] = field(default_factory=set)
    sample_saved_states: Callable[[int], tuple[list[np.ndarray], np.ndarray | None]] | None = None
    is_best: bool = False

    @property
    def is_offline(self) -> bool:
        """Whether `fit` learns from a dataset. An agent that is loaded with an `env` uses that."""
        has_env = self.source is not None or self.state.progress.has_used_env
        return self.record.dataset is not None and not has_env

    def open_source(self) -> EnvSource:
        """Returns the environment source. A loaded agent creates it on first use."""
        self.source = self.source or create_saved_source(self.record.env.id, self.state.config)
        return self.source

    def allocate_replay(self) -> None:
        """Gives an agent that was loaded as a policy its replay buffer, when it starts to train."""
        state = self.state
        if state.replay.storage.capacity != state.config.buffer_size:
            check_memory(state.config, state.env_spec, state.model)
            rng, state.replay = state.replay.rng, create_replay_buffer(state.config, state.env_spec)
            state.replay.rng = rng
