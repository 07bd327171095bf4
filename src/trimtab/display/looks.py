"""What a chart shows, and how each agent looks in it, whatever draws it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.display.bands import Line
from trimtab.text import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart, less the yellow.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (4, 2), (1, 2), (6, 2, 1, 2))  # In widths of the line.
_LONGEST_NAME = 48


class Panel(NamedTuple):
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Line]]  # By agent.
    references: Mapping[str, Sequence[Line]] = {}  # The true values that `lines` estimate.


def look(index: int) -> tuple[str, tuple[int, ...]]:
    """The colour and the dash pattern of the agent with this index."""
    cycle, color = divmod(index, len(_COLORS))
    return _COLORS[color], _DASHES[cycle % len(_DASHES)]


def shortened(name: str) -> str:
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def tick(value: float) -> str:
    return f"{value:,.6g}".replace("-", "−") if value else "0"
