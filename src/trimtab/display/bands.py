"""The mean of several seeds' curves, with its confidence band."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab import statistics

MOST_POINTS = 400  # More than a figure can show.
FEWEST_FOR_BAND = 3  # The band of two seeds is 13 times their gap, and would fill the figure.


class Line(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    status: str = "finished"


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    margin: np.ndarray | None  # Half the width of a 95% t interval.


def thinned(values: np.ndarray, most: int = MOST_POINTS) -> np.ndarray:
    """Evenly spaced points, with the first and the last. Nothing is smoothed."""
    count = min(len(values), most)
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)]


def averaged(line: Line, most: int) -> Line:
    """Reduce a line to `most` points: the mean of each equal stretch, at its last step."""
    if len(line.x) <= most:
        return line
    edges = np.linspace(0, len(line.x), most + 1).round().astype(int)
    means = np.add.reduceat(line.y, edges[:-1]) / np.diff(edges)
    return line._replace(x=line.x[edges[1:] - 1], y=means)


def band(lines: Sequence[Line], most: int = MOST_POINTS) -> Band | None:
    """The mean and band over the range that all seeds cover, so every point has the same seeds.

    A seed that diverged keeps its last value. Unfinished seeds count only if all are unfinished.
    """
    ended = [line for line in lines if line.status in ("finished", "diverged")] or lines
    ends = [line.x[-1] for line in ended if line.status != "diverged"]
    end = min(ends) if ends else max(line.x[-1] for line in ended)
    start = max(line.x[0] for line in ended)
    x = np.unique(np.concatenate([line.x for line in ended]))
    if not len(x := thinned(x[(start <= x) & (x <= end)], most)):
        return None
    values = np.array([np.interp(x, line.x, line.y) for line in ended])
    if (count := len(values)) < FEWEST_FOR_BAND:
        return Band(x, values.mean(0), None)
    error = values.std(0, ddof=1) / np.sqrt(count)
    return Band(x, values.mean(0), statistics.margin(error, count - 1))
