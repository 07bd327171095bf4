"""Runs with a time budget are compared at equal time, since their steps differ by design."""

import dataclasses

import numpy as np

from trimtab.comparison.curve import Curve
from trimtab.config.budget import as_duration

TICKS = 1_000  # Ticks per second. Scoring needs whole numbers on the x-axis.


def are_timed(curves: list[Curve]) -> bool:
    return all(curve.budget and curve.wall_times is not None for curve in curves)


def by_the_clock(curve: Curve) -> Curve:
    """The curve with ticks in place of steps. A finished run's last point is at its budget."""
    assert curve.wall_times is not None and curve.budget
    ticks = np.round(TICKS * curve.wall_times)
    if curve.status == "finished":
        end = round(TICKS * curve.budget)
        ticks = np.append(ticks[:-1] * min(1, end / max(1, ticks[-1])), end)
    return dataclasses.replace(curve, steps=ticks)


def shared_end(curves: list[Curve]) -> int:
    return round(TICKS * min(curve.budget or 0 for curve in curves))


def usual_step(curves: list[Curve], end: int) -> int:
    """The median number of steps that the runs had taken by the tick `end`."""
    return int(np.median([np.interp(end, by_the_clock(c).steps, c.steps) for c in curves]))


def about(curves: list[Curve]) -> list[str]:
    warnings = []
    if len(budgets := sorted({curve.budget or 0 for curve in curves})) > 1:
        least, most = as_duration(budgets[0]), as_duration(budgets[-1])
        warnings.append(
            f"the runs had different times, from {least} to {most}. All are compared at {least}."
        )
    if len({curve.machine for curve in curves}) > 1:
        machines = "; ".join(dict.fromkeys(f"{c.machine} for {c.agent}" for c in curves))
        warnings.append(f"the runs are compared by time, but on different hardware: {machines}.")
    return warnings
