"""The header and the rows of a CSV file, as people and programs save them, a chunk at a time."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from trimtab.comparison.numbers import Column, Numbers, Unreadable
from trimtab.errors import UsageError

MAX_BYTES = 100 * 2**20
COLUMNS = ("agent", "env", "seed", "step", "return")
TIMES = ("wall_time", "time_budget")  # Optional, in seconds.
FROM_TRAINING = "from_training"  # Optional. 1 where the returns are not those of evaluations.
DIAGNOSTIC = "diagnostics/"  # The prefix of the optional columns that hold diagnostics.
_OTHER_NAMES = {"environment": "env", "steps": "step", "returns": "return"}
_COMMENT = re.compile(r"#(?![A-Z/0]{3,}[!?]?$)")  # A spreadsheet's #DIV/0! is not a comment.
_HEADER_LINES = 50
_CHUNK_ROWS = 512  # Few enough to be freed before reaching the garbage collector's old generation.


class NoHeader(UsageError):
    """No line of the file has all the columns that are required."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over 100 MiB, too large for a file of curves.")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error


class Rows:
    """Gives each chunk as its line numbers and its cells by column."""

    def __init__(self, path: Path, lines: Iterable[str], required: Sequence[str], step: str):
        """`step` is the one of the `required` columns that holds whole numbers."""
        self._path, self._required, lines = path, required, iter(lines)
        top = list(itertools.islice(lines, _HEADER_LINES))
        self.delimiter, self._header_line, self.header = _find_header(path, top, required)
        body = itertools.chain(top[self._header_line :], lines)
        self._reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True)
        self._step = self.header.index(step)
        self._named = max(i for i, name in enumerate(self.header) if name) + 1

    @property
    def _line(self) -> int:
        return self._header_line + self._reader.line_num

    def __iter__(self) -> Iterator[tuple[np.ndarray, dict[str, tuple[str, ...]]]]:
        while True:
            before = self._line
            try:
                rows = list(itertools.islice(self._reader, _CHUNK_ROWS))
            except csv.Error as error:
                raise UsageError(f"{self._path}, line {self._line}: {error}.") from error
            if not rows:
                return
            lines = np.arange(before, self._line) + 1
            if len(lines) > len(rows):  # A cell in quotes has a line break.
                lines = before + np.cumsum([1 + "".join(row).count("\n") for row in rows])
            columns = list(zip(*rows, strict=False))
            if not self._are_plain(rows, columns):
                kept = [self._holds_data(*one) for one in zip(rows, lines.tolist(), strict=True)]
                width = len(self.header)
                padded = ((row + [""] * width)[:width] for row in itertools.compress(rows, kept))
                lines, columns = lines[kept], list(zip(*padded, strict=True))
            if columns:
                yield lines, dict(zip(self.header, columns, strict=True))

    def into(self, columns: Mapping[str, Column]) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        """Add each chunk's cells to these columns, and then yield the chunk."""
        for lines, cells in self:
            for name, column in columns.items():
                column.add(cells[name])
            yield lines, cells

    def numbers(self, columns: Mapping[str, Column], lines: list[np.ndarray]) -> dict[str, Numbers]:
        """Parse the columns that `into` has filled. `lines` holds each chunk's line numbers."""
        if not lines:
            raise UsageError(f"{self._path} has no rows below its header.")
        # Spreadsheets separate cells with semicolons in locales whose decimal mark is a comma.
        point, numbers = None if self.delimiter == ";" else ".", {}
        for name, column in columns.items():
            try:
                numbers[name] = column.read(whole=name == self.header[self._step], point=point)
            except Unreadable as error:
                where = f"{self._path}, line {np.concatenate(lines)[error.index]}"
                raise UsageError(f"{where}: the {name} {error.cell!r} {error}.") from None
        return numbers

    def _are_plain(self, rows: list[list[str]], columns: list[tuple[str, ...]]) -> bool:
        """A quick check that `_holds_data` is true of every row, without calling it on each."""
        return (
            set(map(len, rows)) == {len(self.header)}
            and "#" not in "".join(columns[0])
            and min(columns[self._step]) >= "0"
            and max(columns[self._step]) < ":"
            and not any(map(any, columns[self._named :]))
        )

    def _holds_data(self, row: list[str], line: int) -> bool:
        where, named = f"{self._path}, line {line}", self._named
        filled = sum(bool(cell.strip()) for cell in row)
        if not filled or (_COMMENT.match(row[0]) and filled < len(COLUMNS) - 1):
            return False
        if len(row) <= max(map(self.header.index, self._required)) or "".join(row[named:]).strip():
            hint = " Put numbers with a comma in quotes." if len(row) > named else ""
            raise UsageError(f"{where}: {len(row)} cell(s), and the header has {named}.{hint}")
        if row[self._step][:1].isdigit() or column_name(row[self._step]) != self.header[self._step]:
            return True
        if [column_name(cell) for cell in row[:named]] != self.header[:named]:  # Joined files.
            raise UsageError(f"{where}: a second header, unlike the first.")
        return False


def column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip("\ufeff#\xa0 \t").lower())
    return _OTHER_NAMES.get(name, name)


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. Titles and notes may stand above it."""
    best: list[str] = []
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            start = line.rstrip("\n")[:10_000]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
            header = [column_name(cell) for cell in cells]
            found = [name for name in required if name in header]
            if len(found) == len(required):
                for name in header:
                    read = name in (*required, *TIMES) or name.startswith(DIAGNOSTIC)
                    if read and header.count(name) > 1:
                        raise UsageError(f"{path}, line {number}: two columns are called {name}.")
                return delimiter, number, header
            best = max(best, found, key=len)
    lacking = ", ".join(name for name in required if name not in best)
    raise NoHeader(
        f"{path} needs a header with the columns {','.join(required)}."
        + (f" It lacks: {lacking}." if best else "")
    )
