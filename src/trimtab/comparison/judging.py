"""Puts another metric in the place of the return."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from trimtab import metrics
from trimtab.comparison.curve import NO_POINTS, Curve
from trimtab.errors import UsageError


def with_silence_as_zero(curves: list[Curve]) -> list[Curve]:
    """An environment may report a success or a crash only when it happens. Leaving out the
    evaluations without any would bias the score."""
    known: dict[str, set[str]] = {}
    for curve in curves:
        known.setdefault(curve.env, set()).update(curve.metrics)
    return [with_zeros(curve, known[curve.env]) if curve.folder else curve for curve in curves]


def with_zeros(curve: Curve, names: Iterable[str]) -> Curve:
    """Fill these metrics with 0 at the evaluations that never reported their key."""
    whole = dict(curve.metrics)
    for name in filter(metrics.is_zero_if_silent, names):
        steps, values = curve.metrics.get(name, NO_POINTS)
        # An older run has the key without its other reductions, which are then unknown.
        reported = curve.metrics.get(metrics.split(name)[0], NO_POINTS)[0]
        if len(silent := np.setdiff1d(curve.steps, np.concatenate([steps, reported]))):
            order = np.argsort(steps := np.concatenate([steps, silent]))
            whole[name] = steps[order], np.concatenate([values, np.zeros(len(silent))])[order]
    return dataclasses.replace(curve, metrics=whole)


def judged_by(curves: list[Curve], metric: str, warnings: list[str]) -> list[Curve]:
    if (name := metrics.column(metric)) == metrics.RETURN:
        return curves
    known = {metrics.RETURN}.union(*(curve.metrics for curve in curves))
    if name not in known and any(len(curve.steps) for curve in curves):
        raise UsageError(
            f"No run has the metric {metric!r}. {metrics.describe_choices(metric, known)}"
        )
    if metrics.split(metric)[1] is None and _is_an_event(curves, name):
        warnings.append(
            f"{metric} is averaged over an episode's steps, so it is lower in longer episodes. For "
            f"the share of episodes in which it happens, use the metric {metric}:max."
        )
    return [judged(curve, name) for curve in curves]


def judged(curve: Curve, name: str) -> Curve:
    steps, values = curve.metrics.get(name, NO_POINTS)
    times = curve.wall_times
    if times is not None:
        times = np.interp(steps, curve.steps, times) if len(steps) else None
    return dataclasses.replace(curve, steps=steps, returns=values, wall_times=times)


def _is_an_event(curves: list[Curve], name: str) -> bool:
    """Whether the metric is nonzero at most once per episode, as a crash is."""
    names = name, f"{name}:sum", f"{name}:max"
    own = [c.metrics for c in curves if all(one in c.metrics for one in names)]
    if not own or metrics.is_success(name):
        return False
    mean, total, most = (np.concatenate([one[n][1] for one in own]) for n in names)
    return np.array_equal(total, most) and not np.array_equal(mean, most)
