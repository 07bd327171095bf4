"""From curves to one score per seed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trimtab.comparison.curve import Curve

RULES = {
    "final": "the mean of its evaluations in the last 5% of the steps",
    "last": "its last evaluation",
    "auc": "the area under its curve, divided by the steps",
    "best": "its value at the best point of the seeds' mean curve, which flatters it",
}
_TAIL = 0.95
_NEAR = 0.005  # With several environments, an evaluation comes a few steps after it is due.
_FURTHEST_BACK = 0.9


def shared_step(curves: Sequence[Curve]) -> int:
    """The largest step at which all finished runs were evaluated.

    If they have none near the end of the shortest, it is that end, and the others are interpolated.
    """
    finished = [curve for curve in curves if curve.status == "finished"]
    if not finished:
        return int(max(curve.steps[-1] for curve in curves))
    steps = min((curve.steps for curve in finished), key=lambda steps: steps[-1])
    for step in steps[steps >= _FURTHEST_BACK * steps[-1]][::-1]:
        if all(is_near(curve, step) for curve in finished):
            return int(step)
    return int(steps[-1])


def is_near(curve: Curve, step: float) -> bool:
    after = int(np.searchsorted(curve.steps, step))
    return bool(np.abs(curve.steps[max(0, after - 1) : after + 1] - step).min() <= _NEAR * step)


def until(curve: Curve, end: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps and returns before `end`, and at `end` itself. The last return is carried on."""
    steps = np.append(curve.steps[curve.steps < end], end)
    return steps, np.interp(steps, curve.steps, curve.returns)


def _highest_mean(curves: Sequence[Curve], grid: np.ndarray) -> float:
    """The first step at which the mean curve is highest. `grid` has every corner in its range.

    The sum of the curves is built from the changes of their slopes, since reading every curve at
    every step would cost the square of the seeds where their steps are not aligned.
    """
    bends = np.zeros(len(grid) + 1, np.longdouble)
    for curve in curves:
        slopes = np.diff(curve.returns.astype(np.longdouble)) / np.diff(curve.steps)
        np.add.at(bends, np.searchsorted(grid, curve.steps), np.diff(slopes, prepend=0, append=0))
    rise = np.append(0, np.cumsum(np.cumsum(bends)[: len(grid) - 1] * np.diff(grid)))
    rounding = 1e-12 * sum(np.abs(curve.returns).max() for curve in curves)
    return float(grid[np.argmax(rise >= rise.max() - rounding)])


def score(
    curves: Sequence[Curve], rule: str, start: int, end: int, lower_is_better: bool = False
) -> np.ndarray:
    """The scores [N] of one agent's seeds. `start` is where all curves in the table have begun."""
    grid = np.unique(np.concatenate([until(curve, end)[0] for curve in curves]))
    if rule == "best":
        grid = grid[grid >= min(end, max(curve.steps[0] for curve in curves))]
        signed = [
            dataclasses.replace(c, returns=-c.returns) if lower_is_better else c for c in curves
        ]
        best = _highest_mean(signed, grid)
        return np.array([np.interp(best, curve.steps, curve.returns) for curve in curves])
    scores = []
    for curve in curves:
        steps, returns = until(curve, end)
        # A seed that diverged keeps its last return at the other seeds' later evaluations.
        if curve.steps[-1] < end:
            steps = np.union1d(steps, grid[grid > curve.steps[-1]])
            returns = np.interp(steps, curve.steps, curve.returns)
        if rule == "auc" and start < end:
            at = np.append(start, steps[steps > start])
            scores.append(np.trapezoid(np.interp(at, steps, returns), at) / (end - start))
        elif rule == "final":
            scores.append(returns[(steps > _TAIL * end) | (steps == end)].mean())
        else:
            scores.append(returns[-1])
    return np.array(scores)
