"""Curves from a CSV file with the columns agent, env, seed, step and return."""

import itertools
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab import metrics
from trimtab.comparison.curve import Curve
from trimtab.comparison.endings import with_blank_ends_marked
from trimtab.comparison.numbers import Column, Numbers
from trimtab.comparison.table_rows import (
    COLUMNS,
    DIAGNOSTIC,
    FROM_TRAINING,
    TIMES,
    Rows,
    column_name,
    opened,
)
from trimtab.errors import UsageError
from trimtab.text import FORMULA

LARGEST = 1e100  # Squares and sums of returns must stay finite.
Key = tuple[str, ...]  # Agent, environment and seed.


class _Table(NamedTuple):
    keys: list[Key]
    owners: np.ndarray  # Each row's index into `keys`.
    lines: np.ndarray
    numbers: dict[str, Numbers]
    metrics: dict[str, str]  # For each metric, its key in `numbers`.


def read_curves(path: Path, warnings: list[str], metric: str = metrics.RETURN) -> list[Curve]:
    table = _read(path, metric)
    _check(path, table)
    order = np.lexsort((table.numbers["step"].values.round(), table.owners))
    curves, skipped = [], []
    blank_from: dict[Curve, int] = {}
    for rows in np.split(order, np.flatnonzero(np.diff(table.owners[order])) + 1):
        curve, blank, left_out = _curve(path, table, rows)
        skipped += left_out
        curves.append(curve)
        blank_from |= {} if blank is None else {curve: blank}
    if skipped:
        warnings.append(
            f"{path}: {len(skipped):,} row(s) without a return are left out, the first on line "
            f"{min(skipped)}."
        )
    return with_blank_ends_marked(curves, blank_from)


def _read(path: Path, metric: str) -> _Table:
    spellings: dict[Key, int] = defaultdict(itertools.count().__next__)
    owners, lines = [], []
    with opened(path) as file:
        rows = Rows(path, file, COLUMNS, "step")
        wanted = ("step", "return", FROM_TRAINING, *TIMES)
        columns = {n: Column() for n in rows.header if n in wanted or n.startswith(DIAGNOSTIC)}
        named = _metric_columns(rows.header, metric)
        columns |= {name: Column(flags=True) for name in named.values() if name not in columns}
        for numbers, cells in rows.into(columns):
            lines.append(numbers)
            keys = zip(*(cells[name] for name in COLUMNS[:3]), strict=True)
            owners.append(np.fromiter(map(spellings.__getitem__, keys), np.int32))
    read = rows.numbers(columns, lines)
    tidy: dict[Key, int] = {}
    merged = np.array([tidy.setdefault(_tidy(key), len(tidy)) for key in spellings])
    return _Table(list(tidy), merged[np.concatenate(owners)], np.concatenate(lines), read, named)


def _metric_columns(header: list[str], metric: str) -> dict[str, str]:
    """The file's columns of the metric and of success, by their names in evaluations.csv."""
    success = metrics.column(metrics.SUCCESS)
    spellings = {success: [success], metrics.column(metric): [metrics.column(metric), metric]}
    return {
        column: column_name(name)
        for column, names in spellings.items()
        for name in reversed(names)
        if column_name(name) in header and column != metrics.RETURN
    }


def _tidy(key: Key) -> Key:
    names = (unicodedata.normalize("NFC", " ".join(cell.split())) for cell in key)
    agent, env, seed = (re.sub(rf"^'(?={FORMULA})", "", name) for name in names)
    # A table that passed through floats calls seed 1 "1.0".
    return agent, env, re.sub(r"^(\d+)[.,]0+$", r"\1", seed)


def _check(path: Path, table: _Table) -> None:
    def refuse(bad: np.ndarray, why: str, values: np.ndarray) -> None:
        if bad.any():
            row = bad.argmax()
            raise UsageError(f"{path}, line {table.lines[row]}: {why.format(values[row])}.")

    steps, no_step = table.numbers["step"]
    for index, name in enumerate(COLUMNS[:3]):
        empty = np.array([not key[index] for key in table.keys])
        refuse(empty[table.owners], f"the {name} is empty", steps)
    refuse(no_step, "the step is empty", steps)
    with np.errstate(invalid="ignore"):
        whole = (steps >= 0) & (steps < 2**53) & (np.abs(steps - steps.round()) <= 1e-6)
    refuse(~whole, "the step {:g} is not a whole number from 0 on", steps)
    for name in ("return", *table.metrics.values()):
        values, what = table.numbers[name].values, "return" if name == "return" else "metric"
        huge = np.isfinite(values) & (np.abs(values) > LARGEST)
        refuse(huge, f"the {what} {{:g}} is beyond ±{LARGEST:g}", values)


def _curve(path: Path, table: _Table, rows: np.ndarray) -> tuple[Curve, int | None, list[int]]:
    """Build one seed's curve from its rows, sorted by step. If it ends in NaN, it has diverged.

    Also returns the step from which its rows are blank, and the numbers of the lines left out.
    """
    numbers = {name: Numbers(*(x[rows] for x in both)) for name, both in table.numbers.items()}
    steps, (returns, empty), lines = (
        numbers["step"].values.round(),
        numbers["return"],
        table.lines[rows],
    )
    measured = {name: column for name, column in numbers.items() if name.startswith(DIAGNOSTIC)}
    blank = np.logical_and.reduce([empty, *(column.empty for column in measured.values())])
    given = _one_per_step(path, steps, returns, lines, np.flatnonzero(~empty))
    finite = np.isfinite(returns[given])
    kept, lost = given[finite], given[~finite]
    last = steps[kept[-1]] if len(kept) else -1
    after, blank_after = (
        next(iter(steps[some][steps[some] > last]), None) for some in (lost, blank)
    )
    times = numbers["wall_time"].values[kept] if "wall_time" in numbers else None
    budgets = numbers["time_budget"].values[kept] if "time_budget" in numbers else np.zeros(0)
    trained = FROM_TRAINING in numbers and (numbers[FROM_TRAINING].values == 1).any()
    agent, env, seed = table.keys[table.owners[rows[0]]]
    curve = Curve(
        agent,
        env,
        seed,
        str(path),
        steps[kept],
        returns[kept],
        times if times is not None and np.isfinite(times).all() else None,
        status="finished" if after is None else "diverged",
        error=None if after is None else f"Its return is not finite from step {after:,.0f} on.",
        budget=max(budgets[np.isfinite(budgets) & (budgets > 0)].tolist(), default=None),
        played="training" if trained else "evaluation",
        diagnostics={
            name.removeprefix(DIAGNOSTIC): (steps[at], values[at])
            for name, (values, _) in measured.items()
            if len(at := _last_per_step(steps, np.flatnonzero(np.isfinite(values))))
        },
        metrics={
            column: (steps[at], numbers[name].values[at])
            for column, name in table.metrics.items()
            if len(at := kept[np.isfinite(numbers[name].values[kept])])
        },
    )
    left_out = [*lines[blank].tolist(), *lines[lost[steps[lost] < last]].tolist()]
    return curve, None if blank_after is None else int(blank_after), left_out


def _one_per_step(
    path: Path, steps: np.ndarray, returns: np.ndarray, lines: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The first of `rows` at each step. The others must repeat its return."""
    repeats = np.diff(steps[rows], prepend=-1) == 0
    here, before = rows[repeats], rows[np.flatnonzero(repeats) - 1]
    either_finite = np.isfinite(returns[here]) | np.isfinite(returns[before])
    if (differs := (returns[here] != returns[before]) & either_finite).any():
        raise UsageError(
            f"{path}, line {lines[here[differs][0]]}: line {lines[before[differs][0]]} gives "
            "another return for the same agent, env, seed and step. Give each evaluation one row, "
            "with the mean of its episodes."
        )
    return rows[~repeats]


def _last_per_step(steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows[np.diff(steps[rows], append=np.inf) != 0]
