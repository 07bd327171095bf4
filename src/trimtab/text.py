"""Users' names and values, as text that is safe to show or to use in a path."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from rich.cells import cell_len

LONGEST_NAME = 80
FORMULA = r"'*\s*[=+@-]"  # A cell that begins like this is written with one more apostrophe.
_HARMLESS = "\xa0\u200c\u200d\u3000"  # Spaces and joiners, which some scripts and emoji need.


def printable(text: str) -> str:
    """Control characters become escapes, so that they cannot steer a terminal or break a line."""
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in text)


def as_label(value: Any) -> str:
    """A setting's value, short enough for a legend."""
    if isinstance(value, list | tuple):
        return "x".join(map(as_label, value))
    if value is None:
        return "auto"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def as_cell(value: Any) -> Any:
    """Escape a CSV cell, so that a spreadsheet does not read a name as a formula."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if re.match(FORMULA, value) else printable(value)


def as_return(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def as_file_name(label: str) -> str:
    """A label as a file name. A long name is cut and ends in a hash, so that it stays unique."""
    if len(name := _for_a_file(label)) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 11]}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def as_cut_file_name(label: str) -> str:
    """The name cut without a hash, which is how older studies named their folders."""
    return _for_a_file(label)[:LONGEST_NAME]


def _for_a_file(label: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", label).strip(".-") or "unnamed"


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lines of a table. `right` holds the numbers of the columns that align right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in right else cell + space

    return ["  ".join(padded(*one) for one in enumerate(row)).rstrip() for row in cells]
