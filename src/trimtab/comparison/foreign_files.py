"""Reads the files of other tools, as series of values by tag."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab.comparison.numbers import Column
from trimtab.comparison.table_rows import COLUMNS, MAX_BYTES, NoHeader, Rows, column_name, opened
from trimtab.errors import UsageError
from trimtab.types import Series

EXPORTED = "(exported)"  # The tag of the one series in TensorBoard's CSV export.
# The columns that each kind of CSV file must have. The first one counts steps.
_PROGRESS, _MONITOR = ("time/total_timesteps",), ("l", "r", "t")
_EXPORT = ("step", "value", "wall_time")
_ELAPSED = "time/time_elapsed"


class Log(NamedTuple):
    series: dict[str, Series]  # By `column_name`, and only finite values.
    tags: list[str]  # Every tag in the log, including those that were not read.
    seconds: Series | None = None
    env: str | None = None

    def has(self, tag: str) -> bool:
        return column_name(tag) in self.series


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


def is_log(path: Path) -> bool:
    return is_events(path) or path.suffix.lower() == ".npz" or _layout(path) not in (COLUMNS, None)


def _layout(path: Path) -> Sequence[str] | None:
    """The columns that tell which kind of CSV file it is."""
    for required in (COLUMNS, _PROGRESS, _MONITOR, _EXPORT):
        with contextlib.suppress(NoHeader), opened(path) as file:
            Rows(path, file, required, required[0])
            return required
    return None


def read(files: Sequence[Path], wanted: Collection[str]) -> Log:
    """Read one run's files. From a CSV file, only the `wanted` columns are read."""
    if is_events(files[0]):
        return _events(files)
    if files[0].suffix.lower() == ".npz":
        return _evaluations(files[0])
    required = _layout(files[0]) or COLUMNS
    # One copy of a vector environment may have ended no episode yet.
    files = [file for file in files if _has_rows(file, required)] or files
    tables = [_table(file, required, {*wanted, *required, _ELAPSED}) for file in files]
    (columns, header), step = tables[0], required[0]
    if required is _MONITOR:
        return _monitors(files, [columns for columns, _ in tables])
    if required is _EXPORT:
        return Log(_finite(columns[step], {EXPORTED: columns["value"]}), header)
    series = _finite(columns[step], columns)
    return Log(series, header, series.get(_ELAPSED))


def _has_rows(path: Path, required: Sequence[str]) -> bool:
    with opened(path) as file:
        return any(Rows(path, file, required, required[0]))


def _finite(steps: np.ndarray, columns: Mapping[str, np.ndarray]) -> dict[str, Series]:
    kept = {name: np.isfinite(steps) & np.isfinite(values) for name, values in columns.items()}
    return {column_name(n): (steps[at], columns[n][at]) for n, at in kept.items() if at.any()}


def _table(
    path: Path, required: Sequence[str], wanted: Collection[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    with opened(path) as file:
        rows = Rows(path, file, required, required[0])
        columns = {name: Column(flags=True) for name in rows.header if name in wanted}
        lines = [numbers for numbers, _ in rows.into(columns)]
    numbers = rows.numbers(columns, lines)
    return {name: column.values for name, column in numbers.items()}, rows.header


def _monitors(files: Sequence[Path], tables: list[dict[str, np.ndarray]]) -> Log:
    """Each row is an episode. The files of a vector environment are merged by end time."""
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in shared}
    order = np.argsort(columns["t"], kind="stable") if files[1:] else slice(None)
    columns = {name: values[order] for name, values in columns.items()}
    with opened(files[0]) as file:  # A spreadsheet may have doubled the quotes.
        named = re.search(r'env_id"+: "+([^"]+)"', file.readline())
    series = _finite(np.nancumsum(columns["l"]), columns)
    env = named[1] if named and named[1] != "None" else None
    return Log(series, shared, series.get("t"), env)


def _evaluations(path: Path) -> Log:
    tags = {"results": "mean_reward", "ep_lengths": "mean_ep_length", "successes": "success_rate"}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UsageError(f"{path} holds over 100 MiB, too much for a file of curves.")
        with np.load(path, allow_pickle=False) as stored:
            steps = stored["timesteps"].astype(float)
            columns = {
                f"eval/{tag}": stored[name].astype(float).reshape(len(steps), -1).mean(1)
                for name, tag in tags.items()
                if name in stored and stored[name].size
            }
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged, or is no evaluations.npz: {error}.") from error
    return Log(_finite(steps, columns), list(columns))


def _events(files: Sequence[Path]) -> Log:
    from trimtab.runs.tensorboard import read_scalars

    scalars, seconds = read_scalars(files)
    series: dict[str, Series] = {}
    for tag, (steps, values) in scalars.items():
        series |= _finite(steps, {tag: values})
    return Log(series, list(scalars), seconds)
