"""Curves from run folders."""

import csv
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.comparison.curve import NEUTRAL, NO_POINTS, Curve
from trimtab.config.editions import edition
from trimtab.config.presets import FAMILIES, PRESETS
from trimtab.errors import UsageError
from trimtab.metrics import INFO, LENGTH, RETURN
from trimtab.runs import ownership, replacement
from trimtab.runs.folder import RunFolder
from trimtab.types import Series


def find_runs(path: Path, warnings: list[str]) -> Iterator[RunFolder]:
    """Find runs at any depth, even inside another run, with seed-10 after seed-9. A folder that
    looks like a run but is skipped gets a warning."""

    def unreadable(error: OSError) -> None:
        warnings.append(f"Cannot read {error.filename}: {error.strerror}. It is left out.")

    seen = set()
    for parent, children, names in os.walk(path, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted((name for name in children if name[0] != "."), key=_natural)
        is_seed = re.fullmatch(r"seed-\d+", os.path.basename(parent))
        if not (is_seed or "run.json" in names or "failure.json" in names):
            continue
        folder = RunFolder(parent)
        whole = folder.readable()
        if whole.record.exists() and not os.access(whole.record, os.R_OK):
            warnings.append(f"Cannot read {whole.record}. Its run is left out.")
        elif ownership.is_run_record(whole) or (not whole.record.exists() and whole.read_failure()):
            yield folder
        elif whole.record.exists():
            warnings.append(f"{whole.record} is no record of a Trimtab run, and is skipped.")
        elif is_seed:
            warnings.append(f"{parent} has no run.json, and is left out.")


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def read_run(folder: RunFolder) -> Curve:
    origin, superseded = os.path.relpath(folder.path), replacement.is_superseded(folder)
    folder = folder.readable()
    if not folder.record.exists():
        failure, nothing = folder.read_failure(), np.zeros(0)
        agent, env, seed = (str(failure.get(key)) for key in ("agent", "env", "seed"))
        return Curve(agent, env, seed, origin, nothing, nothing, None, "failed", failure["error"])
    record = folder.read_record()
    status, error = folder.outcome(record)
    if superseded:
        status, error = "unfinished", "It is an old run, which a study has yet to overwrite."
    labels = record.get("study") or {}
    columns = _read_columns(folder.evaluations)
    steps, returns = columns.get(RETURN, NO_POINTS)
    settings = _family_settings(str(record.get("family"))) | record["settings"]
    timed = record.get("time") and record["step"] < record["steps"] and status != "stopped"
    # With a time budget, defaults are fitted to each run's speed, so they are no real difference.
    neutral = NEUTRAL | {*record.get("defaults", ())} - {"num_envs", "bins"} if timed else NEUTRAL
    settings = {name: value for name, value in settings.items() if name not in neutral}
    settings["eval_env"] = record["eval_env"] and _env_label(record["eval_env"])
    settings |= {name: record.get(name) or None for name in ("init_from", "custom_network")}
    own = _own_settings(record["agent"], record.get("edition", 1), record["steps"])
    return Curve(
        labels.get("agent", record["agent"]),
        labels.get("env", _env_label(record["env"])),
        str(record["seed"]),
        origin,
        steps,
        returns,
        columns["wall_time"][1] if "wall_time" in columns else None,
        "finished" if status == "stopped" else status,
        error,
        settings,
        frozenset(
            name
            for name, value in settings.items()
            if own.get(name) != value and name not in labels.get("varied", ())
        ),
        _read_columns(folder.diagnostics),
        task=_env_label(record["eval_env"] or record["env"]),
        named_env="env" in labels,
        edition=record.get("edition", 1),
        budget=record["time"] if timed else None,
        machine=f"{record.get('device')} with {record.get('cores')} core(s)",
        metrics={name: columns[name] for name in columns if name.startswith((INFO, LENGTH))},
        folder=folder.path,
        arguments=record["env"]["kwargs"] or {},
    )


def _env_label(record: dict[str, Any]) -> str:
    kwargs = sorted((record["kwargs"] or {}).items())
    return " ".join([record["name"], *(f"{key}={json.dumps(value)}" for key, value in kwargs)])


@functools.cache
def _family_settings(family: str) -> dict[str, Any]:
    """The family's default settings, which fill in those that an older run did not record."""
    return json.loads(json.dumps(FAMILIES[family]().to_dict())) if family in FAMILIES else {}


@functools.cache
def _own_settings(agent: str, number: int, steps: int) -> dict[str, Any]:
    """The preset's settings for a run of this length, as run.json would hold them."""
    if agent not in PRESETS:
        return {}
    return json.loads(json.dumps(edition(agent, number)._fit_to_run(steps).to_dict()))


def _read_columns(path: Path) -> dict[str, Series]:
    """Each column's steps and finite values."""
    if not path.exists():
        return {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        table = np.array([[float(cell or "nan") for cell in row] for row in rows if row])
        columns = dict(zip(header, table.reshape(-1, len(header)).T, strict=True))
        steps = columns.pop("step")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, csv.Error) as error:
        raise UsageError(f"{path} is damaged, or was saved by another program: {error}.") from error
    finite = {name: np.isfinite(values) for name, values in columns.items()}
    return {name: (steps[kept], columns[name][kept]) for name, kept in finite.items() if kept.any()}
