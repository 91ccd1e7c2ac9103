"""The typed content of checkpoint.json. docs/runs.md describes the format."""

from typing import Any, Self

from pydantic import BaseModel, JsonValue, field_validator

from keras_duel.config.presets import ADAPTIVE_SETTINGS
from keras_duel.config.settings import Config
from keras_duel.runs.journal import FitCall
from keras_duel.specs.environment import DatasetDescription, EnvDescription

FORMAT = 5

#: The result of `keras.saving.serialize_keras_object`.
type SerializedObject = dict[str, JsonValue]


class AgentRecord(BaseModel, frozen=True):
    """How an agent was built.

    Attributes:
        default_settings: The settings that were left to defaults which depend on the problem or on
            the release. A continued run keeps its own values of these.
        interface: The serialized `EnvironmentSpec`.
        optimizer: The user's optimizer object; None if the settings define it.
        loss: The user's loss; None for the built-in one.
        exploration: The user's exploration strategy; None for the built-in one.
        model: The class of the user's model; None if the settings define it.
        weight_decay_exclusions: The variables that the optimizer does not decay.
        dataset: None unless the agent was made by `from_dataset`.
    """

    env: EnvDescription
    config: Config
    default_settings: list[str] = sorted(ADAPTIVE_SETTINGS)
    interface: dict[str, JsonValue]
    optimizer: SerializedObject | None = None
    loss: SerializedObject | None = None
    exploration: SerializedObject | None = None
    model: str | None = None
    weight_decay_exclusions: list[str] | None = None
    dataset: DatasetDescription | None = None

    @field_validator("config")
    @classmethod
    def _remove_execution_settings(cls, config: Config) -> Config:
        """They are no part of a run, and a file must not start processes or choose a cluster."""
        return config.replace(**Config().get_execution_settings())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Origin(BaseModel, frozen=True):
    """The state from which an agent started a run; the same script starts from it again."""

    checkpoint: str | None
    steps: int
    updates: int


class CheckpointRecord(AgentRecord, frozen=True):
    """An `AgentRecord` with the agent's state.

    Attributes:
        base_id: The checkpoint that the agent was loaded from.
        origin: None unless the checkpoint belongs to a run.
        frozen: The layers and variables that are not trainable.
        state: The components' states, as `encode_state` returns them.
    """

    format: int = FORMAT
    id: str
    base_id: str | None = None
    origin: Origin | None
    calls: list[FitCall] = []
    frozen: list[str] | None = None
    policy_only: bool = False
    replay_row_count: int
    state: dict[str, Any]

    @property
    def steps(self) -> int:
        return self.state["progress"]["steps"]

    @property
    def updates(self) -> int:
        return self.state["progress"]["updates"]

    def has_passed(self, total_steps: int) -> bool:
        """Whether the run has reached `total_steps`, so that it keeps its own total."""
        return total_steps <= min(self.steps, self.config.total_steps)


def compare_records(current: AgentRecord, saved: AgentRecord) -> list[str]:
    """Describes each difference that makes `current` another run. A larger total is none."""
    here, there = (x.config.model_dump(mode="json") | {"env": x.env.id} for x in (current, saved))
    there["total_steps"] = max(current.config.total_steps, saved.config.total_steps)
    differences = [
        # The values of `env_kwargs` may be secrets.
        name if name == "env_kwargs" else f"{name} is {there[name]!r} there and {here[name]!r} here"
        for name in here
        if here[name] != there[name]
    ]
    if current.env.fingerprint and saved.env.fingerprint:
        changed = {
            name for name, _ in current.env.fingerprint.items() ^ saved.env.fingerprint.items()
        }
        differences += [f"the environment's {name}" for name in sorted(changed)]
    if saved.weight_decay_exclusions not in (None, current.weight_decay_exclusions):
        differences.append("the variables excluded from weight decay")
    labels = {
        "interface": "the spaces or masks",
        "dataset": "the dataset",
        "optimizer": "the optimizer",
        "loss": "the loss",
        "exploration": "the exploration strategy",
    }
    return differences + [labels[x] for x in labels if getattr(current, x) != getattr(saved, x)]
