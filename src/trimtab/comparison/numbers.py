"""A column of numbers, as people and spreadsheets write them."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MISSING = frozenset({"", "-", "–", "na", "n/a", "#n/a", "null", "none"})
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)|#num!")
_SPELLINGS = str.maketrans({"−": "-", "–": "-"} | dict.fromkeys(" \xa0\u202f\u2009_'’"))
_PLAIN = str.maketrans(dict.fromkeys("0123456789.,+-eEnNaAiIfF"))
_FLAGS = {"true": "1", "false": "0"}
_MULTIPLIERS = {"k": 1e3, "m": 1e6}


def _pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}})"
    return re.compile(rf"[+-]?({whole}([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?[km]?", re.ASCII)


_BY_POINT = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Unreadable(ValueError):
    def __init__(self, cell: str, why: str):
        super().__init__(why)
        self.cell, self.index = cell, -1


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where the cell is empty or spells NaN.
    empty: np.ndarray


class Column:
    """Reads a column of numbers, a chunk of cells at a time.

    Most chunks are plain numbers, and are converted at once. The other chunks are kept and parsed
    at the end, together with one plain cell that shows each decimal mark in use.
    """

    def __init__(self, flags: bool = False) -> None:
        """With `flags`, true and false are 1 and 0."""
        self._flags = flags
        self._chunks: list[Numbers] = []
        self._size = 0
        self._kept: list[str] = []
        self._places: list[int] = []
        self._shown: set[str] = set()

    def add(self, cells: Sequence[str]) -> None:
        if self._flags:
            cells = [_FLAGS.get(cell.strip().lower(), cell) for cell in cells]
        plain, proof = _read_plain(cells)
        if plain is None:
            self._kept += cells
            self._places += range(self._size, self._size + len(cells))
            plain = Numbers(np.zeros(len(cells)), np.zeros(len(cells), bool))
        elif proof and (mark := "." if "." in proof else ",") not in self._shown:
            self._shown.add(mark)
            self._kept.append(proof)
            self._places.append(self._size + cells.index(proof))
        self._chunks.append(plain)
        self._size += len(cells)

    def read(self, *, whole: bool, point: str | None) -> Numbers:
        values, empty = map(np.concatenate, zip(*self._chunks, strict=True))
        try:
            rest = _read_cells(self._kept, whole=whole, point=point)
        except Unreadable as error:
            error.index = self._places[self._kept.index(error.cell)]
            raise
        values[self._places] = np.array(rest, float)
        empty[self._places] = [value is None for value in rest]
        return Numbers(values, empty)


def _read_plain(cells: Sequence[str]) -> tuple[Numbers | None, str | None]:
    """The numbers, if `float` reads all cells correctly, and a cell that shows the decimal mark."""
    text = "".join(cells)
    if text.translate(_PLAIN) or ("." in text and "," in text):
        return None, None
    proof = None
    for mark, other in (".,", ",."):
        if mark in text:
            proving = (c for c in cells if mark in c and not _BY_POINT[other].fullmatch(c.lower()))
            if (proof := next(proving, None)) is None:
                return None, None
    empty = np.zeros(len(cells), bool)
    if "," in text or "" in cells:
        empty = np.array([not cell for cell in cells])
        cells = [cell.replace(",", ".") or "nan" for cell in cells]
    try:
        return Numbers(np.fromiter(map(float, cells), float, len(cells)), empty), proof
    except ValueError:
        return None, None


def _read_cells(cells: Sequence[str], *, whole: bool, point: str | None) -> list[float | None]:
    """Parse cells. An empty cell gives None, and one that spells NaN or infinity gives NaN.

    "1,234" has two readings, so the other cells decide which mark is the decimal one. If none can,
    `whole` numbers are taken to be grouped, and others to use `point`, where the file implies one.
    """
    texts = {cell: _tidy(cell) for cell in cells}
    proofs: dict[str, str] = {}
    unclear = []
    for cell, text in texts.items():
        if text is None or _NOT_FINITE.fullmatch(text):
            continue
        fits = [mark for mark, pattern in _BY_POINT.items() if pattern.fullmatch(text)]
        if not fits:
            raise Unreadable(cell, "is not a number")
        if len(fits) == 1:
            proofs.setdefault(fits[0], cell)
        elif "." in text or "," in text:
            unclear.append(cell)
        if len(proofs) > 1:
            other = proofs["," if fits[0] == "." else "."]
            raise Unreadable(cell, f"has another decimal mark than {other!r} above")
    if proofs:
        point = next(iter(proofs))
    elif unclear and whole and not any(cell.strip()[-1] in "kKmM" for cell in unclear):
        point = "," if "." in unclear[0] else "."
    elif unclear and (point is None or any(point not in cell for cell in unclear)):
        cell = next(cell for cell in unclear if point is None or point not in cell)
        raise Unreadable(
            cell,
            "could have a decimal mark or a thousands mark. Save it with more or fewer decimals, "
            "or without thousands marks",
        )
    values = {cell: _value(text, point or ".") for cell, text in texts.items()}
    return [values[cell] for cell in cells]


def _tidy(cell: str) -> str | None:
    text = cell.strip().lower()
    if text in MISSING:
        return None
    text = text.translate(_SPELLINGS)
    return f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text


def _value(text: str | None, point: str) -> float | None:
    if text is None:
        return None
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = text.rstrip("km").replace("," if point == "." else ".", "").replace(",", ".")
    return float(digits) * _MULTIPLIERS.get(text[-1], 1)
