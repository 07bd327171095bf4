"""One run of a study, and what its folder says about it."""

import json
import math
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.errors import UsageError
from trimtab.runs.folder import RunFolder

ENV_ARGUMENTS = ("env_kwargs", "eval_env", "eval_env_kwargs")
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    folder: str  # Relative to the study's.
    config: Config
    env: str
    seed: int
    steps: int
    options: dict[str, Any] = field(default_factory=dict)  # More arguments of `train`.
    labels: dict[str, Any] | None = None  # `agent`, `env`, and the settings `varied` on purpose.

    @property
    def agent_label(self) -> str:
        return self.labels["agent"] if self.labels else self.config.name

    @property
    def env_label(self) -> str:
        return self.labels["env"] if self.labels else self.env


class Standing(NamedTuple):
    status: str  # new, unfinished, finished, diverged or failed.
    step: int = 0
    error: str | None = None
    seed_group: tuple[int, ...] | None = None  # Of the last time that it trained in one.


def standing(job: Job, folder: RunFolder) -> Standing:
    """Refuses a folder that holds another run."""
    if not folder.record.exists():
        error = folder.read_failure().get("error")
        return Standing("failed" if error else "new", 0, error)
    record = folder.read_record()
    if difference := _difference(job, record):
        raise UsageError(
            f"{folder.path} was started with {difference}. Choose another folder, or replace its "
            "runs with overwrite."
        )
    status, error = folder.outcome(record)
    if status == "stopped" or (status == "finished" and record["step"] < job.steps):
        status = "unfinished"
    group = (record["resumes"] or [record])[-1].get("seed_group")
    return Standing(status, record["step"], error, group and tuple(group))


def _difference(job: Job, record: dict[str, Any]) -> str | None:
    name = record["env"]["name"]
    unversioned = name.rpartition("-v")[0] == job.env  # A bare id stood for its newest version.
    pairs = {
        "agent": (record["agent"], job.config.name),
        "env": (name, name if unversioned else job.env),
        "env_kwargs": (record["env"]["kwargs"], job.options.get("env_kwargs") or {}),
        "seed": (record["seed"], job.seed),
        "init_from": (_as_path(record.get("init_from")), _as_path(job.options.get("init_from"))),
    }
    evaluation = record["eval_env"] or {"name": name, "kwargs": None}
    own = job.options.get("eval_env") or job.options.get("eval_env_kwargs") is not None
    wanted = job.options.get("eval_env") or name
    if evaluation["name"].rpartition("-v")[0] not in (wanted, job.env):
        pairs["eval_env"] = (evaluation["name"], wanted)
    kwargs = (job.options.get("eval_env_kwargs") or {}) if own else None
    pairs["eval_env_kwargs"] = (evaluation["kwargs"], kwargs)
    settings = job.config.to_dict()
    del settings["kernels"]  # A run may go on with other ones.
    if (annealed := settings.pop("anneal_steps", None)) is not None:
        settings["anneal_steps"] = max(annealed, record["steps"])  # An extension stretches it.
    for setting, value in settings.items():
        if not isinstance(value, Default) and setting in record["settings"]:
            pairs[setting] = (record["settings"][setting], value)
    for what, (recorded, value) in pairs.items():
        if json.dumps(recorded, sort_keys=True) != json.dumps(value, sort_keys=True):
            return f"{what} {json.dumps(recorded)}, and this asks for {json.dumps(value)}"
    return None


def _as_path(path: str | None) -> str | None:
    return path and os.path.normpath(path)


def check_count(*factors: int) -> None:
    if (runs := math.prod(factors)) > MAX_RUNS:
        raise UsageError(f"That makes {runs:,} runs, and a study may have {MAX_RUNS:,}.")
