"""Actor-critic reinforcement learning, fast: train, compare, evaluate and export."""

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from trimtab.agents.policy import Policy
    from trimtab.comparison.api import Comparison, compare
    from trimtab.config.off_policy import OffPolicyConfig
    from trimtab.config.on_policy import OnPolicyConfig
    from trimtab.config.presets import preset
    from trimtab.errors import DivergedError, EnvError, StorageError, TrimtabError, UsageError
    from trimtab.evaluation import evaluate
    from trimtab.loading import load
    from trimtab.networks.interface import Inputs, Network
    from trimtab.outputs.onnx.export import export
    from trimtab.outputs.report.page import report
    from trimtab.recording import record
    from trimtab.studies.api import Study, study
    from trimtab.training.api import resume, train
    from trimtab.training.learner import Learner
    from trimtab.training.results import Event, Run
    from trimtab.tuning.api import tune
    from trimtab.tuning.result import Tuning
    from trimtab.types import Evaluation

__all__ = [
    "Comparison",
    "DivergedError",
    "EnvError",
    "Evaluation",
    "Event",
    "Inputs",
    "Learner",
    "Network",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Policy",
    "Run",
    "StorageError",
    "Study",
    "TrimtabError",
    "Tuning",
    "UsageError",
    "compare",
    "evaluate",
    "export",
    "load",
    "preset",
    "record",
    "report",
    "resume",
    "study",
    "train",
    "tune",
]

# Imported on first use, so that `--help` and environment workers never start JAX.
_HOMES = {
    "agents.policy": ("Policy",),
    "comparison.api": ("Comparison", "compare"),
    "config.off_policy": ("OffPolicyConfig",),
    "config.on_policy": ("OnPolicyConfig",),
    "config.presets": ("preset",),
    "errors": ("DivergedError", "EnvError", "StorageError", "TrimtabError", "UsageError"),
    "evaluation": ("evaluate",),
    "outputs.onnx.export": ("export",),
    "loading": ("load",),
    "networks.interface": ("Inputs", "Network"),
    "outputs.report.page": ("report",),
    "recording": ("record",),
    "studies.api": ("Study", "study"),
    "training.api": ("resume", "train"),
    "training.learner": ("Learner",),
    "training.results": ("Event", "Run"),
    "tuning.api": ("tune",),
    "tuning.result": ("Tuning",),
    "types": ("Evaluation",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            if (home := f"trimtab.{module}") not in sys.modules:
                with importlib.import_module("trimtab.signals").listening():
                    importlib.import_module(home)  # Ctrl-C would be lost while JAX loads.
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'trimtab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
