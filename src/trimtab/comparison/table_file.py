"""Curves from a CSV file with the columns agent, env, seed, step and return."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trimtab.comparison.curve import Curve
from trimtab.comparison.numbers import Unreadable, read_column
from trimtab.errors import UsageError

COLUMNS = ("agent", "env", "seed", "step", "return")
DIAGNOSTIC = "diagnostics/"  # Begins the name of each optional column that holds one.
MAX_BYTES = 100 * 2**20
LARGEST = 1e100  # Squares and sums of returns must stay finite.
_OTHER_NAMES = {"environment": "env", "steps": "step", "returns": "return"}
_HEADER_LINES = 50
Measured = dict[str, dict[int, float]]  # By column and step.


def read_curves(path: Path, warnings: list[str]) -> list[Curve]:
    text = _read_text(path)
    delimiter, header_line, header = _find_header(path, text)
    lines, rows = _read_rows(path, text, delimiter, header_line, header)
    cells = dict(zip(header, zip(*rows, strict=True), strict=True))

    def numbers(name: str) -> list[float | None]:
        try:
            # Semicolons are how a spreadsheet saves where the comma is the decimal mark.
            point = None if delimiter == ";" else "."
            return read_column(cells[name], whole=name == "step", point=point)
        except Unreadable as error:
            where = f"{path}, line {lines[error.index]}"
            raise UsageError(f"{where}: the {name} {cells[name][error.index]!r} {error}.") from None

    times = numbers("wall_time") if "wall_time" in cells else [None] * len(rows)
    names = zip(*(_names(cells[name], name) for name in COLUMNS[:3]), strict=True)
    points: dict[tuple[str, ...], dict[int, tuple[float, float | None, int]]] = {}
    diagnostics = {name: numbers(name) for name in cells if name.startswith(DIAGNOSTIC)}
    measured: dict[tuple[str, ...], Measured] = {}
    skipped = []
    columns = zip(lines, names, numbers("step"), numbers("return"), times, strict=True)
    for index, (line, key, step, value, time) in enumerate(columns):
        where = f"{path}, line {line}"
        if not all(key) or step is None:
            raise UsageError(f"{where}: the {COLUMNS[[*key, ''].index('')]} is empty.")
        if not 0 <= step < 2**53 or abs(step - round(step)) > 1e-6:
            raise UsageError(f"{where}: the step {step:g} is not a whole number from 0 on.")
        for name, column in diagnostics.items():
            if (number := column[index]) is not None and math.isfinite(number):
                measured.setdefault(key, {}).setdefault(name, {})[round(step)] = number
        if value is None:
            if all(column[index] is None for column in diagnostics.values()):
                skipped.append(line)
            continue
        if math.isfinite(value) and abs(value) > LARGEST:
            raise UsageError(f"{where}: the return {value:g} is beyond ±{LARGEST:g}.")
        before = points.setdefault(key, {}).setdefault(round(step), (value, time, line))
        if repr(before[0]) != repr(value):
            raise UsageError(
                f"{where}: line {before[2]} gives another return for the same agent, env, seed "
                "and step. Give each evaluation one row, with the mean of its episodes."
            )
    curves = [
        _curve(path, key, points.get(key, {}), measured.get(key, {}), skipped)
        for key in dict.fromkeys([*points, *measured])
    ]
    if skipped:
        warnings.append(
            f"{path}: {len(skipped):,} row(s) without a return are left out, the first on line "
            f"{min(skipped)}."
        )
    return curves


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over 100 MiB, too large for a file of curves.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error


def _column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip("\ufeff#\xa0 \t").lower())
    return _OTHER_NAMES.get(name, name)


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. Titles and notes may stand above it."""
    best: list[str] = []
    for number, line in enumerate(text.split("\n", _HEADER_LINES)[:_HEADER_LINES], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [_column_name(cell) for cell in cells]
            found = [name for name in COLUMNS if name in header]
            if len(found) == len(COLUMNS):
                for name in header:
                    read = name in (*COLUMNS, "wall_time") or name.startswith(DIAGNOSTIC)
                    if read and header.count(name) > 1:
                        raise UsageError(f"{path}, line {number}: two columns are called {name}.")
                return delimiter, number, header
            best = max(best, found, key=len)
    lacking = ", ".join(name for name in COLUMNS if name not in best)
    raise UsageError(
        f"{path} needs a header with the columns {','.join(COLUMNS)}."
        + (f" It lacks: {lacking}." if best else "")
    )


def _read_rows(
    path: Path, text: str, delimiter: str, header_line: int, header: list[str]
) -> tuple[list[int], list[list[str]]]:
    body = text.split("\n", header_line)[header_line:]
    reader = csv.reader(io.StringIO("".join(body)), delimiter=delimiter, skipinitialspace=True)
    step = header.index("step")
    needed = max(map(header.index, COLUMNS)) + 1
    named = max(i for i, name in enumerate(header) if name) + 1
    lines, rows = [], []
    try:
        for row in reader:
            line, filled = header_line + reader.line_num, sum(bool(c.strip()) for c in row)
            if not filled or (row[0].startswith("#") and filled < len(COLUMNS) - 1):
                continue
            if len(row) < needed or any(cell.strip() for cell in row[named:]):
                hint = " Put numbers with a comma in quotes." if len(row) > named else ""
                raise UsageError(
                    f"{path}, line {line}: {len(row)} cell(s), and the header has {named}.{hint}"
                )
            if row[step][:1].isdigit() or _column_name(row[step]) != "step":
                lines.append(line)
                rows.append((row + [""] * len(header))[: len(header)])
            elif [_column_name(cell) for cell in row[:named]] != header[:named]:  # Joined files.
                raise UsageError(f"{path}, line {line}: a second header, unlike the first.")
    except csv.Error as error:
        raise UsageError(f"{path}, line {header_line + reader.line_num}: {error}.") from error
    if not rows:
        raise UsageError(f"{path} has no rows below its header.")
    return lines, rows


def _names(cells: Sequence[str], column: str) -> list[str]:
    names = {cell: unicodedata.normalize("NFC", " ".join(cell.split())) for cell in set(cells)}
    if column == "seed":  # A table that passed through floats calls seed 1 "1.0".
        names = {cell: re.sub(r"^(\d+)[.,]0+$", r"\1", name) for cell, name in names.items()}
    return [names[cell] for cell in cells]


def _curve(
    path: Path,
    key: tuple[str, ...],
    by_step: dict[int, tuple[float, float | None, int]],
    measured: Measured,
    skipped: list[int],
) -> Curve:
    """A curve that ends in NaN has diverged."""
    ordered = sorted(by_step.items())
    kept = [(step, value, time) for step, (value, time, _) in ordered if math.isfinite(value)]
    last = kept[-1][0] if kept else -1
    skipped += [line for step, (v, _, line) in ordered if step < last and not math.isfinite(v)]
    after = next((step for step, _ in ordered if step > last), None)
    steps, returns, times = np.array(kept, float).reshape(-1, 3).T
    agent, env, seed = key
    return Curve(
        agent,
        env,
        seed,
        str(path),
        steps,
        returns,
        times if np.isfinite(times).all() else None,
        status="finished" if after is None else "diverged",
        error=None if after is None else f"Its return is not finite from step {after:,} on.",
        diagnostics={
            name.removeprefix(DIAGNOSTIC): tuple(np.array(sorted(values.items())).T)
            for name, values in measured.items()
        },
    )
