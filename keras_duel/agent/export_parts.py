"""Exports an agent's policy."""

from pathlib import Path

from keras_duel.agent.parts import AgentParts
from keras_duel.agent.provenance import describe_training
from keras_duel.deployment.exporter import ExportOptions
from keras_duel.deployment.manifest import PolicyOrigin
from keras_duel.deployment.pipeline import ExportReport, write_export


def export_parts(parts: AgentParts, path: Path, options: ExportOptions) -> ExportReport:
    state = parts.state
    origin = PolicyOrigin(parts.record.env, state.config, describe_training(parts))
    sample_states = parts.sample_saved_states or state.replay.sample_observations
    return write_export(state.q_network, state.env_spec, path, options, origin, sample_states)
