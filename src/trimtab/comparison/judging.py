"""Puts another metric in the place of the return."""

import dataclasses

import numpy as np

from trimtab import metrics
from trimtab.comparison.curve import NO_POINTS, Curve
from trimtab.errors import UsageError


def with_silence_as_failure(curves: list[Curve]) -> list[Curve]:
    """Count a missing `is_success` as 0, since an environment may report it only when it is true.
    Leaving those evaluations out would flatter their agent."""
    known: dict[str, set[str]] = {}
    for curve in curves:
        keys = (name for name in curve.metrics if metrics.is_success(name))
        known.setdefault(curve.env, set()).update(keys)

    def filled(curve: Curve) -> Curve:
        if not (curve.folder and known[curve.env] and len(curve.steps)):
            return curve
        whole = dict(curve.metrics)
        for name in known[curve.env]:
            (steps, values), everywhere = whole.get(name, NO_POINTS), np.zeros(len(curve.steps))
            everywhere[np.isin(curve.steps, steps)] = values[np.isin(steps, curve.steps)]
            whole[name] = curve.steps, everywhere
        return dataclasses.replace(curve, metrics=whole)

    return [filled(curve) for curve in curves]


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
    return [_judged(curve, name) for curve in curves]


def _judged(curve: Curve, name: str) -> Curve:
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
