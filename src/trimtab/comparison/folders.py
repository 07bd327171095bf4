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

from trimtab.comparison.curve import NEUTRAL, Curve
from trimtab.config.presets import PRESETS, preset
from trimtab.errors import UsageError
from trimtab.runs.folder import RunFolder


def find_runs(path: Path) -> Iterator[RunFolder]:
    """At any depth, with seed-10 after seed-9."""
    seen = set()
    for parent, children, names in os.walk(path, followlinks=True):
        folder = RunFolder(parent)
        if (real := folder.path.resolve()) in seen:
            children.clear()
        elif folder.record.name in names or folder.failure.name in names:
            children.clear()
            yield folder
        seen.add(real)
        children[:] = sorted((name for name in children if name[0] != "."), key=_natural)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def read_run(folder: RunFolder) -> Curve:
    origin = os.path.relpath(folder.path)
    if not folder.record.exists():
        failure, nothing = folder.read_failure(), np.zeros(0)
        agent, env, seed = (str(failure.get(key)) for key in ("agent", "env", "seed"))
        return Curve(agent, env, seed, origin, nothing, nothing, None, "failed", failure["error"])
    record = folder.read_record()
    status, error = folder.outcome(record)
    labels = record.get("study") or {}
    columns = _read_columns(folder.evaluations)
    steps, returns = columns.get("return", (np.zeros(0), np.zeros(0)))
    settings = {name: value for name, value in record["settings"].items() if name not in NEUTRAL}
    settings["eval_env"] = record["eval_env"] and _env_label(record["eval_env"])
    settings |= {name: record.get(name) or None for name in ("init_from", "custom_network")}
    own = _own_settings(record["agent"], record["steps"])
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
    )


def _env_label(record: dict[str, Any]) -> str:
    kwargs = sorted((record["kwargs"] or {}).items())
    return " ".join([record["name"], *(f"{key}={json.dumps(value)}" for key, value in kwargs)])


@functools.cache
def _own_settings(agent: str, steps: int) -> dict[str, Any]:
    """What the agent's name stands for, in a run of this length and as run.json would hold it."""
    if agent not in PRESETS:
        return {}
    return json.loads(json.dumps(preset(agent)._fit_to_run(steps).to_dict()))


def _read_columns(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each column's steps and finite values."""
    if not path.exists():
        return {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        table = np.array([[float(cell or "nan") for cell in row] for row in rows if row])
        columns = dict(zip(header, table.reshape(-1, len(header)).T, strict=True))
        steps = columns.pop("step")
    except (ValueError, KeyError, csv.Error) as error:
        raise UsageError(f"{path} is damaged, or was saved by another program: {error}.") from error
    finite = {name: np.isfinite(values) for name, values in columns.items()}
    return {name: (steps[kept], columns[name][kept]) for name, kept in finite.items() if kept.any()}
