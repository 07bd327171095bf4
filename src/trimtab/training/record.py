"""What run.json says about a run."""

import importlib.metadata
import json
import platform
from typing import Any

import trimtab
from trimtab import backend
from trimtab.agents.policy import PolicySpec
from trimtab.config.common import Config
from trimtab.config.editions import current_edition
from trimtab.config.presets import recorded_config
from trimtab.errors import UsageError
from trimtab.kernels import library
from trimtab.limits import available_cores
from trimtab.networks.interface import NetworkFactory
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import RunFolder
from trimtab.training.migration import upgraded
from trimtab.training.results import Run

_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "gymnasium", "mujoco")


def new_record(spec: PolicySpec, seed: int, init_from: Any, **known: Any) -> dict[str, Any]:
    config = spec.config
    if isinstance(init_from, Run):
        init_from = init_from.path or init_from.policy
    return {
        "agent": config.name,
        "edition": current_edition(config.name),
        "family": config.family,
        "env": None,
        "eval_env": None,
        "seed": seed,
        "steps": 0,
        "time": None,
        "status": "running",
        "step": 0,
        "checkpoint_step": None,
        "error": None,
        "settings": config.to_dict(),
        "defaults": [],
        "observations": spec.spaces.describe(),
        "custom_network": spec.network is not None,
        "init_from": None if init_from is None else str(init_from),
        **machine(spec),
        "study": None,
        "resumes": [],
        "changes": [],
    } | known


def add_resume(record: dict[str, Any], config: Config, now: dict[str, Any], **entry: Any) -> None:
    """Update the record for a resume. The resume's entry keeps the old values under `before`."""
    before = {key: record[key] for key, value in now.items() if repr(record[key]) != repr(value)}
    old, new = record["settings"], json.loads(json.dumps(config.to_dict()))
    if changed := {name: value for name, value in old.items() if new[name] != value}:
        before["settings"] = changed
    record |= now | {"settings": new}
    record["resumes"].append({**entry, "before": before})


def machine(spec: PolicySpec) -> dict[str, Any]:
    versions = {"trimtab": trimtab.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
    native = spec.compiled.model.networks.native
    return {
        "device": backend.device_name(),
        "kernels": "native" if native else "xla",
        "instruction_set": library.instruction_sets()[0] if native else None,
        "cores": available_cores(),
        "seed_group": None,
        "versions": versions,
    }


def read_run(
    folder: RunFolder, network: NetworkFactory | None
) -> tuple[dict[str, Any], Config, Checkpoints, Saved | None]:
    """The record and the settings as of the last checkpoint, and that checkpoint if any."""
    record, checkpoints = folder.read_record(), Checkpoints(folder.checkpoint)
    if record.get("custom_network") and network is None:
        raise UsageError(
            f"{folder.path} was trained with a custom network. In Python, pass it again: "
            "network=..."
        )
    if not record.get("custom_network") and network is not None:
        raise UsageError(f"{folder.path} was trained with the built-in networks.")
    config, saved = recorded_config(record), None
    if not (config.checkpoint_every or record.get("own_loop")):
        raise UsageError(
            f"{folder.path} was trained with checkpoint_every=0. Start a new run from it with "
            "init_from."
        )
    if checkpoints.state.exists():
        saved = upgraded(checkpoints.load(), config)
    elif record.get("checkpoint_step") is not None or record.get("init_from"):
        raise UsageError(
            f"{checkpoints.state} is missing. To go on from the policy, start a new run with "
            "init_from."
        )
    changes = record.setdefault("changes", [])
    while len(changes) > (saved.metadata["changes"] if saved else 0):  # A crash undid these.
        record["settings"] |= changes.pop().get("before", {})
    return record, recorded_config(record), checkpoints, saved
