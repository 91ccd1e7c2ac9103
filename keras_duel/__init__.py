"""Dueling and Double DQN on TensorFlow and Keras 3.

Public names are imported on first use, so importing the package does not load TensorFlow.
"""

import importlib
import importlib.metadata
import importlib.util
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from keras_duel.actors.exploration import ExplorationStrategy as ExplorationStrategy
    from keras_duel.agent.agent import Agent as Agent
    from keras_duel.agent.diagnostics import LearningWarning as LearningWarning
    from keras_duel.agent.export import evaluate_export as evaluate_export
    from keras_duel.agent.export import export as export
    from keras_duel.analysis.evaluation import Evaluation as Evaluation
    from keras_duel.analysis.policy_value import PolicyValueEstimate as PolicyValueEstimate
    from keras_duel.analysis.saliency import saliency as saliency
    from keras_duel.config.settings import Config as Config
    from keras_duel.deployment.pipeline import ExportReport as ExportReport
    from keras_duel.deployment.verification import ExportMismatchError as ExportMismatchError
    from keras_duel.envs.corridor import Corridor as Corridor
    from keras_duel.inference.policy import ExportedPolicy as ExportedPolicy
    from keras_duel.inference.policy import load_policy as load_policy
    from keras_duel.losses.td_loss import TDLoss as TDLoss
    from keras_duel.networks import CompactTorso as CompactTorso
    from keras_duel.networks import DuelingAggregation as DuelingAggregation
    from keras_duel.networks import DuelingQModel as DuelingQModel
    from keras_duel.networks import MLPTorso as MLPTorso
    from keras_duel.networks import NatureTorso as NatureTorso
    from keras_duel.networks import PoolingTorso as PoolingTorso
    from keras_duel.networks import QModel as QModel
    from keras_duel.networks.divergence import DivergedError as DivergedError
    from keras_duel.runs.callbacks import StopAtReturn as StopAtReturn
    from keras_duel.studies.report import StudyReport as StudyReport
    from keras_duel.studies.study import run_study as run_study

_MODULE_BY_NAME = {
    "Agent": "agent.agent",
    "CompactTorso": "networks",
    "Config": "config.settings",
    "Corridor": "envs.corridor",
    "DivergedError": "networks.divergence",
    "DuelingAggregation": "networks",
    "DuelingQModel": "networks",
    "Evaluation": "analysis.evaluation",
    "ExplorationStrategy": "actors.exploration",
    "ExportMismatchError": "deployment.verification",
    "ExportReport": "deployment.pipeline",
    "ExportedPolicy": "inference.policy",
    "LearningWarning": "agent.diagnostics",
    "MLPTorso": "networks",
    "NatureTorso": "networks",
    "PolicyValueEstimate": "analysis.policy_value",
    "PoolingTorso": "networks",
    "QModel": "networks",
    "StopAtReturn": "runs.callbacks",
    "StudyReport": "studies.report",
    "TDLoss": "losses.td_loss",
    "evaluate_export": "agent.export",
    "export": "agent.export",
    "load_policy": "inference.policy",
    "run_study": "studies.study",
    "saliency": "analysis.saliency",
}

__all__ = list(_MODULE_BY_NAME)
__version__ = importlib.metadata.version("keras-duel")


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


# Layers and environment ids register on import. These hooks run in either import order.
wrapt.register_post_import_hook(lambda _: importlib.import_module("keras_duel.networks"), "keras")
if importlib.util.find_spec("ale_py"):  # An installation for `load_policy` has no environments.
    wrapt.register_post_import_hook("keras_duel.envs.registration:register_envs", "gymnasium")
