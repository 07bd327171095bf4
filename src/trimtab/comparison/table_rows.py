"""The header and the rows of a CSV file, as people and programs save them, a chunk at a time."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from trimtab.errors import UsageError

COLUMNS = ("agent", "env", "seed", "step", "return")
TIMES = ("wall_time", "time_budget")  # Optional, in seconds.
DIAGNOSTIC = "diagnostics/"  # Begins the name of each optional column that holds one.
_OTHER_NAMES = {"environment": "env", "steps": "step", "returns": "return"}
_HEADER_LINES = 50
_CHUNK_ROWS = 512  # Few enough to be freed before Python's collector takes them for old ones.


class Rows:
    """Gives each chunk as its line numbers and its cells by column."""

    def __init__(self, path: Path, lines: Iterable[str]):
        self._path, lines = path, iter(lines)
        top = list(itertools.islice(lines, _HEADER_LINES))
        self.delimiter, self._header_line, self.header = _find_header(path, top)
        body = itertools.chain(top[self._header_line :], lines)
        self._reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True)
        self._step = self.header.index("step")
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

    def _are_plain(self, rows: list[list[str]], columns: list[tuple[str, ...]]) -> bool:
        """Whether `_holds_data` would be true of each, without asking it."""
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
        if not filled or (row[0].startswith("#") and filled < len(COLUMNS) - 1):
            return False
        if len(row) <= max(map(self.header.index, COLUMNS)) or "".join(row[named:]).strip():
            hint = " Put numbers with a comma in quotes." if len(row) > named else ""
            raise UsageError(f"{where}: {len(row)} cell(s), and the header has {named}.{hint}")
        if row[self._step][:1].isdigit() or _column_name(row[self._step]) != "step":
            return True
        if [_column_name(cell) for cell in row[:named]] != self.header[:named]:  # Joined files.
            raise UsageError(f"{where}: a second header, unlike the first.")
        return False


def _column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip("\ufeff#\xa0 \t").lower())
    return _OTHER_NAMES.get(name, name)


def _find_header(path: Path, lines: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. Titles and notes may stand above it."""
    best: list[str] = []
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            start = line.rstrip("\n")[:10_000]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
            header = [_column_name(cell) for cell in cells]
            found = [name for name in COLUMNS if name in header]
            if len(found) == len(COLUMNS):
                for name in header:
                    read = name in (*COLUMNS, *TIMES) or name.startswith(DIAGNOSTIC)
                    if read and header.count(name) > 1:
                        raise UsageError(f"{path}, line {number}: two columns are called {name}.")
                return delimiter, number, header
            best = max(best, found, key=len)
    lacking = ", ".join(name for name in COLUMNS if name not in best)
    raise UsageError(
        f"{path} needs a header with the columns {','.join(COLUMNS)}."
        + (f" It lacks: {lacking}." if best else "")
    )
