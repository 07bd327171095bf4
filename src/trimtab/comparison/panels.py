"""Curves as the panels of charts."""

from collections.abc import Mapping

from trimtab import metrics
from trimtab.comparison.curve import Curve
from trimtab.display.bands import Line
from trimtab.display.looks import Panel
from trimtab.types import Series


def agents_of(curves: list[Curve]) -> list[str]:
    return list(dict.fromkeys(curve.agent for curve in curves))


def by_agent(series: Mapping[Curve, Series]) -> dict[str, list[Line]]:
    lines: dict[str, list[Line]] = {}
    for curve, (x, y) in series.items():
        lines.setdefault(curve.agent, []).append(Line(x, y, curve.status))
    return lines


def scored(curves: list[Curve], metric: str) -> list[Panel]:
    """Panels of one environment's metric, against steps and against wall time."""
    curves = [curve for curve in curves if len(curve.steps)]
    times = {curve: curve.wall_times for curve in curves if curve.wall_times is not None}
    longest = max((seconds.max() for seconds in times.values()), default=0)
    units = {"hours": 3600, "minutes": 60}
    unit, size = next((u for u in units.items() if longest > 3 * u[1]), ("seconds", 1))
    both = {
        "Steps": {curve: (curve.steps, curve.returns) for curve in curves},
        f"Wall time, {unit}": {curve: (t / size, curve.returns) for curve, t in times.items()},
    }
    title = metrics.title(metrics.column(metric))
    return [Panel(label, title, by_agent(series)) for label, series in both.items() if series]


def evaluated(curves: list[Curve], column: str) -> list[Panel]:
    """One panel, or none if no curve has that metric."""
    series = {
        curve: (curve.steps, curve.returns) if column == metrics.RETURN else curve.metrics[column]
        for curve in curves
        if len(curve.steps) and column in (metrics.RETURN, *curve.metrics)
    }
    return [Panel("Steps", metrics.title(column), by_agent(series))] if series else []
