"""Curves from the logs of other tools: Stable-Baselines3's files, and TensorBoard's."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab import metrics
from trimtab.comparison import foreign_files
from trimtab.comparison.curve import Curve
from trimtab.comparison.foreign_files import Log
from trimtab.comparison.table_file import LARGEST
from trimtab.comparison.table_rows import column_name
from trimtab.errors import UsageError, suggest
from trimtab.types import Series


class _Tags(NamedTuple):
    returns: str
    length: str
    success: str
    played: str | None


# In the order of preference.
_KNOWN = (
    _Tags("eval/mean_reward", "eval/mean_ep_length", "eval/success_rate", "evaluation"),
    _Tags("eval/return", "eval/length", "eval/info/is_success", "evaluation"),
    _Tags("rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/success_rate", "training"),
    _Tags("charts/episodic_return", "charts/episodic_length", "", "training"),  # CleanRL's.
    _Tags("train/return", "train/length", "train/info/is_success", "training"),
    _Tags("r", "l", "is_success", "training"),  # Stable-Baselines3's monitor.csv.
)
# How the runs in a folder are found, in the order of preference.
_KINDS: dict[str, Callable[[Path], bool]] = {
    "evaluations.npz": lambda path: path.name == "evaluations.npz",
    "progress.csv": lambda path: path.name == "progress.csv",
    "event files": foreign_files.is_events,
    "monitor.csv": lambda path: path.name.endswith("monitor.csv"),
    "CSV exports": lambda path: path.suffix.lower() == ".csv",
}


def by_run(paths: Sequence[Path]) -> list[list[Path]]:
    """Group files by run. A run has a monitor per environment, and an event file per start."""
    runs: dict[tuple[Path, bool], list[Path]] = {}
    for path in paths:
        events = path.is_file() and foreign_files.is_events(path)
        shares = events or re.fullmatch(r"\d+\.monitor\.csv", path.name)
        runs.setdefault((path.parent if shares else path, events), []).append(path)
    return list(runs.values())


def find_logs(path: Path, warnings: list[str]) -> list[list[Path]]:
    """The files of each run. Only one kind is read, or a run with several would count twice."""
    files: dict[str, list[Path]] = {}
    for file in sorted(file for file in path.rglob("*") if file.is_file() and file.name[0] != "."):
        if kind := next((kind for kind, fits in _KINDS.items() if fits(file)), None):
            files.setdefault(kind, []).append(file)
    if not (kinds := [kind for kind in _KINDS if kind in files]):
        return []
    found = {kind: by_run(files[kind]) for kind in kinds}
    runs = found[kinds[0]]
    for kind in kinds[1:]:
        if kind != "CSV exports" and len(found[kind]) > len(runs):
            warnings.append(
                f"{path} has {kinds[0]} of {len(runs)} run(s), which are read, and {kind} of "
                f"{len(found[kind])}. To read those, name them with a pattern such as */NAME."
            )
    return runs


def read_log(files: Sequence[Path], agent: str, metric: str, tag: str | None) -> Curve:
    """Read one run's curve. Its `env` is empty unless the log names the environment."""
    key = metrics.split(metric.removeprefix(metrics.INFO))[0]
    wanted = {name for tags in _KNOWN for name in tags[:3]} | {key, tag or ""}
    log = foreign_files.read(files, set(map(column_name, filter(None, wanted))))
    origin = str(files[0] if len(files) == 1 else files[0].parent)
    tags = _choose(log, origin, tag)
    steps, returns = _series(log, tags.returns, origin)
    names = {metrics.column(key): key} if key not in (metrics.RETURN, metrics.LENGTH) else {}
    if tags.length or tags.success:
        names |= {metrics.LENGTH: tags.length, metrics.column(metrics.SUCCESS): tags.success}
    return Curve(
        agent,
        log.env or "",
        origin,
        origin,
        steps,
        returns,
        None if log.seconds is None else np.asarray(np.interp(steps, *log.seconds)),
        metrics={c: _series(log, name, origin) for c, name in names.items() if log.has(name)},
        played=tags.played,
    )


def _choose(log: Log, origin: str, tag: str | None) -> _Tags:
    if log.has(foreign_files.EXPORTED):  # In a TensorBoard export, only the file name has the tag.
        name = column_name(Path(origin).stem)
        hints = (one for one in _KNOWN[:-1] if one.returns.replace("/", "_") in name)
        return _Tags(foreign_files.EXPORTED, "", "", next((one.played for one in hints), None))
    if tag and log.has(tag):
        return next((one for one in _KNOWN if one.returns == tag), _Tags(tag, "", "", None))
    # A monitor has only one return column, so it is read whatever `tag` says.
    if known := [one for one in (_KNOWN[-1:] if tag else _KNOWN) if log.has(one.returns)]:
        return known[0]
    what = f"no values of {tag!r}.{suggest(tag, log.tags)}" if tag else "no return by a known name."
    listed = ", ".join(log.tags[:30]) or "nothing"
    raise UsageError(f"{origin} has {what} Name one with tag (--tag). It has: {listed}.")


def _series(log: Log, tag: str, origin: str) -> Series:
    """Several values at one step, as from several environments, give their mean."""
    steps, values = log.series[column_name(tag)]
    if (np.diff(steps) < 0).any():
        raise UsageError(
            f"In {origin}, the steps of {tag} fall back, as if it held several runs. Name each "
            "run's file by itself."
        )
    if np.abs(values).max() > LARGEST or not 0 <= steps[0] <= steps[-1] < 2**53:
        raise UsageError(f"In {origin}, {tag} has a step or a value that is out of range.")
    unique, owners = np.unique(steps, return_inverse=True)
    return unique, np.bincount(owners, values) / np.bincount(owners)
