"""Plain findings about runs that go wrong, each with a remedy. docs/reports.md has the rules."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from trimtab import metrics, statistics
from trimtab.comparison.curve import NO_POINTS, Curve, grouped
from trimtab.comparison.findings import Findings
from trimtab.outputs.report.logs import Log
from trimtab.text import as_return

_FEWEST_POINTS = 4
_MOSTLY = 0.95  # Good policies for MuJoCo's walkers are often at their bounds too.
_RUNAWAY = 10
_TAIL, _GAIN, _LEVEL = 0.3, 0.1, 0.01
_SUCCESS = metrics.column(metrics.SUCCESS)


def diagnose(logs: Mapping[Curve, Log], found: Findings) -> list[str]:
    """One line per agent, environment and finding, with the figures of the first affected seed."""
    rules: list[Callable[[Curve, Log], str | None]] = [
        _never_rewarded,
        _runaway,
        _at_bounds,
        lambda curve, log: _improving(curve, log, found),
    ]
    return [
        line
        for env, agents in grouped(list(logs)).items()
        for agent, seeds in agents.items()
        for line in _of_agent(f"{agent} on {env}", seeds, logs, rules)
    ]


def _of_agent(
    who: str,
    seeds: list[Curve],
    logs: Mapping[Curve, Log],
    rules: list[Callable[[Curve, Log], str | None]],
) -> Iterator[str]:
    for rule in rules:
        if said := [(c.seed, words) for c in seeds if (words := rule(c, logs[c]))]:
            count = f", in {len(said)} of {len(seeds)} seeds, such as seed {said[0][0]}"
            yield f"{who}{count if seeds[1:] else ''}: {said[0][1]}"


def _values(log: Log, tag: str) -> np.ndarray:
    return log.get(tag, NO_POINTS)[1]


def _never_rewarded(curve: Curve, log: Log) -> str | None:
    if len(trained := _values(log, "train/return")) < _FEWEST_POINTS:
        return None
    returns = np.concatenate([trained, _values(log, "eval/return")])
    successes = np.concatenate([_values(log, f"{x}/{_SUCCESS}") for x in ("train", "eval")])
    if successes.any():
        return None
    if returns.max() <= 0 and not statistics.spread(returns):
        what = f"The reward was never seen: every episode returned {as_return(returns[0])}."
    elif len(successes):
        what = "No episode ever succeeded, so any reward for success was never seen."
    else:
        return None
    return (
        f"{what} Try hindsight or demonstrations, a longer search with --random-steps and "
        "--random-correlation, or a reward for getting nearer."
    )


def _runaway(curve: Curve, log: Log) -> str | None:
    estimates, real = _values(log, "eval/value"), _values(log, "eval/discounted_return")
    if not (len(estimates) and real.any()):
        return None
    # Exploration may have earned what no evaluation has yet.
    earned = max(
        _RUNAWAY * np.abs(real).max(), 2 * np.abs(_values(log, "train/return")).max(initial=0)
    )
    if abs(estimates[-1]) <= max(earned, np.abs(estimates).max() / 2):
        return None
    return (
        f"Q runs away: the critic expects {as_return(estimates[-1])} from an episode's start, and "
        f"the policy earns {as_return(real[-1])}, discounted. Try lower learning rates, a lower "
        "--gamma, --normalize-rewards, or off-policy --layer-norm and two critics."
    )


def _at_bounds(curve: Curve, log: Log) -> str | None:
    if not len(shares := _values(log, "eval/at_bounds")[-2:]) or shares.min() < _MOSTLY:
        return None
    return (
        f"The actions sit at their bounds, {shares[-1]:.0%} of the time. Unless the best control "
        "is all or nothing, the policy has saturated or needs a wider range. Try "
        "--normalize-observations, a lower --actor-lr, or a cost for large actions."
    )


def _improving(curve: Curve, log: Log, found: Findings) -> str | None:
    """Use the evaluations or, in a run too short to have enough, the training episodes."""
    name = metrics.column(found.metric)
    evaluated = curve.metrics.get(name, NO_POINTS)
    if name == metrics.RETURN:
        evaluated = curve.steps, curve.returns
    for steps, values in evaluated, log.get(f"train/{name}", NO_POINTS):
        tail = steps >= (1 - _TAIL) * steps.max(initial=0)
        if curve.status == "finished" and tail.sum() >= _FEWEST_POINTS:
            sign = metrics.signed(1, found.lower_is_better)
            slope, p = statistics.rise(steps[tail], sign * values[tail])
            if p >= _LEVEL or (gain := slope * np.ptp(steps[tail])) < _GAIN * np.ptp(values):
                return None
            return (
                f"It was still improving at the end: its {found.metric} changed by "
                f"{as_return(sign * gain)} in the last {_TAIL:.0%} of the steps. Train for longer."
            )
    return None
