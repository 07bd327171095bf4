"""Draws the figures for papers, with Matplotlib."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from trimtab.comparison.findings import Aggregate
from trimtab.display.bands import band, thinned
from trimtab.display.looks import Panel, look, shortened, tick
from trimtab.outputs.report.gallery import Exhibit
from trimtab.runs import files
from trimtab.text import as_file_name

_STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "trimtab",
    "text.parse_math": False,  # A name with $ in it stays text.
    "text.usetex": False,
}
# In inches. A layout engine would take most of a report's time.
_PANEL, _LEFT, _GAP, _TOP, _BELOW, _LEGEND_ROW = (3.9, 2.5), 0.85, 0.2, 0.35, 0.5, 0.2


def write_all(
    folder: Path, exhibits: Sequence[Exhibit], estimates: Sequence[Aggregate], agents: Sequence[str]
) -> None:
    """Write each figure as SVG, PDF and PNG."""
    taken: set[str] = set()

    def write(name: str, figure: Figure) -> None:
        stem = as_file_name(name)
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        for kind in ("svg", "pdf", "png"):
            files.write(folder / f"{stem}.{kind}", _render(figure, kind))

    with _style():
        for one in exhibits:
            write(f"{one.env} {one.name}", _curves(one.env, one.panels, agents))
        if estimates:
            write("interquartile mean", _intervals(estimates, agents))


@contextlib.contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _look(index: int) -> dict[str, Any]:
    color, dashes = look(index)
    return {"color": color, "linestyle": (0, dashes) if dashes else "solid"}


def _curves(title: str, panels: Sequence[Panel], agents: Sequence[str]) -> Figure:
    """`agents` lists every agent in the report, so that each keeps its colour in all figures."""
    shown = [agent for agent in agents if any(agent in panel.lines for panel in panels)]
    width = len(panels) * (_LEFT + _PANEL[0]) + _GAP
    entry = 0.6 + 0.075 * max(len(shortened(agent)) for agent in shown)
    columns = max(1, min(len(shown), int(width / entry)))
    bottom = _BELOW + _LEGEND_ROW * math.ceil(len(shown) / columns) + 0.1
    height = bottom + _PANEL[1] + _TOP
    figure = Figure((width, height))
    for number, panel in enumerate(panels):
        left = _LEFT + number * (_LEFT + _PANEL[0])
        box = (left / width, bottom / height, _PANEL[0] / width, _PANEL[1] / height)
        _draw(figure.add_axes(box), panel, agents)
    figure.text(_LEFT / width, 1 - 0.22 / height, shortened(title), weight="bold", size=10)
    handles = [Line2D([], [], **_look(agents.index(agent))) for agent in shown]
    figure.legend(handles, map(shortened, shown), loc="lower center", ncols=columns, frameon=False)
    return figure


def _draw(axes: Any, panel: Panel, agents: Sequence[str]) -> None:
    for agent, lines in panel.lines.items():
        index = agents.index(agent)
        pen = _look(index)
        if agent in panel.references and (real := band(panel.references[agent])):
            axes.plot(real.x, real.mean, ":", color=pen["color"])
        points = [thinned(np.column_stack([line.x, line.y])) for line in lines]
        mean = band(lines)
        # Seeds are thin lines even if there is no mean: a thick line is always the mean of all.
        seeds = LineCollection(
            points, colors=pen["color"], linewidths=0.5, alpha=0.35 if mean else 1
        )
        axes.add_collection(seeds).set_gid(f"seeds-{index}")
        for line in lines:
            if line.status in ("diverged", "failed"):
                axes.plot(line.x[-1], line.y[-1], "x", color=pen["color"])
            elif len(line.x) == 1:
                axes.plot(line.x, line.y, ".", color=pen["color"], alpha=0.35)
        if mean:
            marker = "o" if len(mean.x) == 1 else None
            axes.plot(mean.x, mean.mean, linewidth=1.8, marker=marker, **pen)
            if mean.margin is not None:
                low, high = mean.mean - mean.margin, mean.mean + mean.margin
                # The band of few seeds is so wide that it would flatten the curves.
                limits = axes.dataLim.frozen()
                axes.fill_between(
                    mean.x,
                    low,
                    high,
                    color=pen["color"],
                    alpha=0.15,
                    linewidth=0,
                    gid=f"band-{index}",
                )
                axes.dataLim.set(limits)
    axes.autoscale_view()
    axes.set(xlabel=panel.x_label, ylabel=shortened(panel.y_label))
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(lambda value, _: tick(value))


def _intervals(estimates: Sequence[Aggregate], agents: Sequence[str]) -> Figure:
    names = [shortened(one.agent) for one in estimates]
    left, height = 0.3 + 0.075 * max(map(len, names)), 0.7 + 0.28 * len(names)
    width = left + _PANEL[0] + _GAP
    figure = Figure((width, height))
    axes = figure.add_axes((left / width, 0.55 / height, _PANEL[0] / width, 1 - 0.65 / height))
    for row, one in enumerate(estimates):
        color = _look(agents.index(one.agent))["color"]
        if one.low is not None and one.high is not None:
            axes.plot([one.low, one.high], [row, row], color=color, linewidth=2)
        axes.plot(one.value, row, "o", color=color)
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="Interquartile mean of normalised scores")
    return figure


def _render(figure: Figure, kind: str) -> bytes:
    """Without a date, so that the same runs give the same file."""
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}[kind]
    output = io.BytesIO()
    figure.savefig(output, format=kind, dpi=200, metadata=metadata)
    return output.getvalue()
