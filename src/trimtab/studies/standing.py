"""What a study's folder says about each of its jobs."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.config.budget import has_used
from trimtab.config.common import Config, cap_defaults
from trimtab.config.editions import in_edition_of
from trimtab.config.fields import Default, Inherited
from trimtab.config.presets import recorded_config
from trimtab.envs import arguments
from trimtab.errors import UsageError
from trimtab.runs import replacement
from trimtab.runs.folder import RunFolder
from trimtab.studies.jobs import Job
from trimtab.text import as_cut_file_name

_OF_THE_MACHINE = ("kernels", "num_workers")


class Standing(NamedTuple):
    status: str  # new, unfinished, finished, diverged or failed.
    step: int = 0
    error: str | None = None
    seed_group: tuple[int, ...] | None = None  # Its `vmap` group when it last trained, if any.


def standing(job: Job, folder: RunFolder) -> Standing:
    """Refuses a folder that holds another run."""
    if (record := _current_record(folder)) is None:
        error = None if folder.record.exists() else folder.read_failure().get("error")
        return Standing("failed" if error else "new", 0, error)
    if difference := _difference(job, record):
        raise UsageError(
            f"{folder.path} was started with {difference}. Choose another folder, or replace its "
            "runs with overwrite."
        )
    status, error = folder.readable().outcome(record)
    spent = has_used(record, job.seconds)
    if status == "stopped" or (status == "finished" and record["step"] < job.steps and not spent):
        status = "unfinished"
    group = (record["resumes"] or [record])[-1].get("seed_group")
    return Standing(status, record["step"], error, group and tuple(group))


def _current_record(folder: RunFolder) -> dict[str, Any] | None:
    whole = folder.readable()
    if not whole.record.exists() or replacement.is_superseded(folder):
        return None
    return whole.read_record()


def _records_in(parent: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(parent.glob("seed-*")):
        if record := _current_record(RunFolder(path)):
            yield record


def like_siblings(jobs: Sequence[Job], root: Path) -> list[Job]:
    """Give jobs the fitted defaults of the seeds that are already in their folder. Defaults depend
    on a run's length, so seeds added to longer or extended runs would otherwise differ."""
    changes: dict[str, dict[str, Any]] = {}
    for job in jobs:
        if (parent := job.folder.rpartition("/")[0]) not in changes:
            changes[parent] = {}
            for record in _records_in(root / parent):
                if not _difference(dataclasses.replace(job, seed=record["seed"]), record):
                    config, recorded = in_edition_of(record, job.config), _settings(record)
                    names = (name for name in _defaults(config) if name not in _OF_THE_MACHINE)
                    config = config.replace(**{name: Inherited(recorded[name]) for name in names})
                    changes[parent] = {"config": config, "edition": record.get("edition", 1)}
                    break
    return [dataclasses.replace(job, **changes[job.folder.rpartition("/")[0]]) for job in jobs]


def in_earlier_folders(jobs: Sequence[Job], root: Path) -> list[Job]:
    """Keep using an older study's folders, whose long names were cut off without a hash."""

    @functools.cache
    def owner(parent: str) -> tuple[Any, Any]:
        labels = next(_records_in(root / parent), {}).get("study") or {}
        return labels.get("agent"), labels.get("env")

    def placed(job: Job) -> Job:
        labels = job.agent_label, job.env_label
        parent = "/".join(map(as_cut_file_name, labels))
        folder = f"{parent}/seed-{job.seed}"
        if folder == job.folder or owner(parent) != labels:
            return job
        return dataclasses.replace(job, folder=folder)

    return [placed(job) for job in jobs]


def _difference(job: Job, record: dict[str, Any]) -> str | None:
    if bool(job.seconds) != bool(record.get("time")):
        return "steps, and this asks for a time" if job.seconds else "a time, and this for steps"
    job = dataclasses.replace(job, config=in_edition_of(record, job.config))
    name = record["env"]["name"]
    unversioned = name.rpartition("-v")[0] == job.env  # A bare id stood for its newest version.
    pairs = {
        "agent": (record["agent"], job.config.name),
        "env": (name, name if unversioned else job.env),
        "env_kwargs": _both_kwargs(record["env"], job.options.get("env_kwargs") or {}),
        "seed": (record["seed"], job.seed),
        "init_from": (_as_path(record.get("init_from")), _as_path(job.options.get("init_from"))),
    }
    evaluation = record["eval_env"] or {"name": name, "kwargs": None}
    own = job.options.get("eval_env") or job.options.get("eval_env_kwargs") is not None
    wanted = job.options.get("eval_env") or name
    if evaluation["name"].rpartition("-v")[0] not in (wanted, job.env):
        pairs["eval_env"] = (evaluation["name"], wanted)
    kwargs = (job.options.get("eval_env_kwargs") or {}) if own else None
    pairs["eval_env_kwargs"] = _both_kwargs(evaluation, kwargs)
    settings = job.config.to_dict()
    del settings["kernels"]  # A run may continue with other kernels.
    if (annealed := settings.pop("anneal_steps", None)) is not None:
        settings["anneal_steps"] = max(annealed, record["steps"])  # An extension stretches it.
    had, inherited = _settings(record), job.config._shapes if record.get("init_from") else ()
    for setting, value in settings.items():
        if not isinstance(value, Default) and setting not in inherited:
            pairs[setting] = (had.get(setting), value)
    for what, (recorded, value) in pairs.items():
        if json.dumps(recorded, sort_keys=True) != json.dumps(value, sort_keys=True):
            return f"{what} {json.dumps(recorded)}, and this asks for {json.dumps(value)}"
    if dropped := _chosen_before(job, record):
        return f"{dropped} {had[dropped]}, and this leaves it at its default"
    return None


def _both_kwargs(record: dict[str, Any], kwargs: dict[str, Any] | None) -> tuple[Any, Any]:
    wanted = {"kwargs": None} if kwargs is None else arguments.stored(kwargs)
    first, second = (one.get("typed_kwargs", one["kwargs"]) for one in (record, wanted))
    return first, second


def _settings(record: dict[str, Any]) -> dict[str, Any]:
    """The recorded settings, plus any that were added since, at values that turn them off."""
    return recorded_config(record).to_dict()


def _defaults(config: Config) -> dict[str, int]:
    return {name: n for name, n in config.to_dict().items() if isinstance(n, Default)}


def _chosen_before(job: Job, record: dict[str, Any]) -> str | None:
    """A setting that the job leaves at its default, but that the user set in the recorded run."""
    recorded, defaults = _settings(record), _defaults(job.config)
    firsts = (one.get("before", {}).get("steps") for one in record["resumes"])
    steps = next(filter(None, firsts), record["steps"])
    config = job.config.replace(num_envs=recorded["num_envs"])
    if job.options.get("init_from") and "random_steps" in defaults:
        config = cap_defaults(config, random_steps=0)
    fitted = {**config._fit_to_run(steps).to_dict(), "num_envs": job.config.num_envs}
    for name in defaults:
        if name in _OF_THE_MACHINE or recorded[name] == fitted[name]:
            continue
        if "defaults" in record:
            chosen = name not in record["defaults"]
        elif name == "num_envs":  # A function may make a vector environment, of any size.
            chosen = ":" not in job.env
        else:  # Such a record does not say how long the run was at first.
            chosen = not record["resumes"] or recorded[name] > fitted[name]
        if chosen:
            return name
    return None


def _as_path(path: str | None) -> str | None:
    return path and os.path.normpath(path)
