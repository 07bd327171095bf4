"""What run.json says about a run."""

import importlib.metadata
import json
import platform
from typing import Any

import trimtab
from trimtab.agents.policy import Acting
from trimtab.config.fields import Default
from trimtab.kernels import library
from trimtab.limits import available_cores
from trimtab.training.assembly import Plan

_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "gymnasium", "mujoco")


def new_record(plan: Plan, acting: Acting, init_from: str | None) -> dict[str, Any]:
    config = acting.config
    return {
        "agent": config.name,
        "family": config.family,
        **_environments(plan),
        "seed": plan.seed,
        "steps": plan.steps,
        "status": "running",
        "step": 0,
        "checkpoint_step": None,
        "error": None,
        "settings": config.to_dict(),
        "defaults": [name for name, n in plan.config.to_dict().items() if isinstance(n, Default)],
        "observations": acting.spaces.describe(),
        "custom_network": plan.network is not None,
        "init_from": init_from,
        **_machine(plan),
        "study": plan.supervisor.labels if plan.supervisor else None,
        "resumes": [],
    }


def add_resume(record: dict[str, Any], plan: Plan, step: int, exact: bool) -> None:
    """The record describes the run as it goes on. What that changes is kept under `before`."""
    now = {"steps": plan.steps, **_environments(plan)}
    before = {key: record[key] for key, value in now.items() if repr(record[key]) != repr(value)}
    old, new = record["settings"], json.loads(json.dumps(plan.config.to_dict()))
    if changed := {name: value for name, value in old.items() if new[name] != value}:
        before["settings"] = changed
    record |= now | {"settings": new}
    record["resumes"].append({"step": step, "exact": exact, "before": before, **_machine(plan)})


def _machine(plan: Plan) -> dict[str, Any]:
    versions = {"trimtab": trimtab.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "device": plan.device,
        "kernels": "native" if plan.native else "xla",
        "instruction_set": library.instruction_sets()[0] if plan.native else None,
        "cores": available_cores(),
        "seed_group": list(plan.link.seeds) if plan.link else None,
        "versions": versions,
    }


def _environments(plan: Plan) -> dict[str, Any]:
    own = plan.eval_source is not plan.source
    return {"env": plan.source.record(), "eval_env": plan.eval_source.record() if own else None}
