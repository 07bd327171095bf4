"""What run.json says about a run."""

import importlib.metadata
import platform
from typing import Any

import trimtab
from trimtab.agents.policy import Acting
from trimtab.cores import available_cores
from trimtab.kernels import library
from trimtab.training.assembly import Plan

_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "gymnasium", "mujoco")


def new_record(plan: Plan, acting: Acting, init_from: object) -> dict[str, Any]:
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
        "observations": acting.spaces.describe(),
        "custom_network": plan.network is not None,
        "init_from": None if init_from is None else str(init_from),
        **_machine(plan),
        "study": plan.supervisor.labels if plan.supervisor else None,
        "resumes": [],
    }


def add_resume(record: dict[str, Any], plan: Plan, step: int, exact: bool) -> None:
    record |= {"steps": plan.steps, "settings": plan.config.to_dict(), **_environments(plan)}
    record["resumes"].append({"step": step, "exact": exact, **_machine(plan)})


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
