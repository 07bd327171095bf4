"""Scores, tests and aggregates for a set of curves."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trimtab import statistics
from trimtab.comparison import clock, fairness, scores, verdicts
from trimtab.comparison.curve import Curve, grouped
from trimtab.comparison.findings import Aggregate, Findings, Flagged, Score, Test
from trimtab.errors import UsageError, suggest

FEW_SEEDS = 10  # Below this the bootstrap's intervals cover clearly less than 95%.
MAX_TESTS = 20_000
Table = dict[str, dict[str, np.ndarray]]  # Scores by environment and agent.


@dataclass(frozen=True)
class Options:
    score: str
    at: int | None
    baseline: str | None
    difference: float | None
    ranges: Mapping[str, tuple[float, float]]
    metric: str
    lower_is_better: bool


def analyze(curves: list[Curve], options: Options, warnings: list[str]) -> Findings:
    _check_names("agent", [options.baseline] if options.baseline else [], curves)
    _check_names("env", options.ranges, curves)
    found = Findings(options.score, options.baseline, warnings=warnings)
    found.metric, found.lower_is_better = options.metric, options.lower_is_better
    found.flagged = [
        Flagged(c.env, c.agent, c.seed, c.status, c.counts, c.error, c.origin)
        for c in curves
        if c.status != "finished"
    ]
    warnings += fairness.about_missing(curves, options.metric)
    table: Table = {}
    flaws: dict[str, list[str]] = {}
    for env, agents in grouped([curve for curve in curves if curve.counts]).items():
        everyone = [curve for own in agents.values() for curve in own]
        timed = options.at is None and clock.are_timed(everyone)
        if timed:
            end, own_flaws = clock.shared_end(everyone), clock.about(everyone)
        else:
            end = _last_step(env, everyone, options.at)
            own_flaws = fairness.about_steps(everyone, end, chosen=options.at is not None)
        for flaw in own_flaws + fairness.about_runs(everyone, options.metric):
            flaws.setdefault(flaw, []).append(env)
        lines = {curve: clock.by_the_clock(curve) if timed else curve for curve in everyone}
        start, table[env] = int(max(line.steps[0] for line in lines.values())), {}
        for agent, own in agents.items():
            values = scores.score(
                [lines[c] for c in own], options.score, start, end, options.lower_is_better
            )
            table[env][agent], one = values, _summary(own, values, end)
            if timed:
                step, seconds = clock.usual_step(own, end), end / clock.TICKS
                one = dataclasses.replace(one, step=step, time=seconds)
            found.scores.append(one)
    warnings += [f"{', '.join(envs)}: {flaw}" for flaw, envs in flaws.items()]
    found.tests = _tests(table, options, found)
    places = {score.env: score for score in found.scores}
    for test in found.tests:
        test.verdict += f" {verdicts.where(found, [places[test.env]])}"
    _aggregate(found, table, options)
    found.verdicts = verdicts.overall(found)
    return found


def _check_names(kind: str, names: Iterable[str], curves: list[Curve]) -> None:
    known = list(dict.fromkeys(getattr(curve, kind) for curve in curves))
    for name in names:
        if name not in known:
            raise UsageError(f"There is no {kind} {name!r} among the runs.{suggest(name, known)}")


def _last_step(env: str, curves: list[Curve], at: int | None) -> int:
    finished = [curve for curve in curves if curve.status == "finished"] or curves
    end = scores.shared_step(curves) if at is None else at
    for curve in finished:
        late = curve.steps[0] > end
        early = curve.steps[-1] < end and curve.status == "finished"
        if (late or early) and not scores.is_near(curve, end):
            why = "" if at else ", where the shortest run ends"
            raise UsageError(
                f"{env} cannot be compared at step {end:,}{why}: seed {curve.seed} of "
                f"{curve.agent} ({curve.origin}) has evaluations from step "
                f"{curve.steps[0]:,.0f} to {curve.steps[-1]:,.0f}."
            )
    return end


def _summary(curves: list[Curve], values: np.ndarray, step: int) -> Score:
    mean, count = float(values.mean()), len(values)
    std = low = high = None
    if count > 1:
        std = statistics.spread(values)
        margin = float(statistics.margin(std / math.sqrt(count), count - 1))
        low, high = mean - margin, mean + margin
    diverged = sum(curve.status == "diverged" for curve in curves)
    by_seed = {curve.seed: float(value) for curve, value in zip(curves, values, strict=True)}
    return Score(
        curves[0].env, curves[0].agent, step, count, diverged, mean, std, low, high, by_seed
    )


def _pairs(agents: Sequence[str], baseline: str | None) -> list[tuple[str, str]]:
    if baseline is None:
        return list(itertools.combinations(agents, 2))
    return [(agent, baseline) for agent in agents if agent != baseline and baseline in agents]


def _tests(table: Table, options: Options, found: Findings) -> list[Test]:
    count = sum(math.comb(len(agents), 2) for agents in table.values())
    if options.baseline is None and count > MAX_TESTS:
        raise UsageError(f"That makes {count:,} tests, over {MAX_TESTS:,}. Name a baseline.")
    tests = []
    for env, agents in table.items():
        for agent, other in _pairs(list(agents), options.baseline):
            a, b = agents[agent], agents[other]
            tests.append(test := Test(env, agent, other, float(a.mean() - b.mean())))
            if welch := statistics.welch(a, b):
                margin = float(statistics.margin(welch.error, welch.degrees))
                test.low, test.high = test.difference - margin, test.difference + margin
                test.t, test.degrees, test.p = welch.t, welch.degrees, welch.p
    made = [test for test in tests if test.p is not None]
    for test, p in zip(made, statistics.holm(np.array([test.p for test in made])), strict=True):
        both = table[test.env][test.agent], table[test.env][test.other]
        spreads = [statistics.spread(values) for values in both]
        alpha = statistics.ALPHA / len(made)  # The strictest of Holm's levels.
        test.p_holm, test.significant = float(p), bool(p < statistics.ALPHA)
        test.detectable = statistics.detectable(spreads, [len(values) for values in both], alpha)
        if options.difference or not test.significant:
            wanted = options.difference or test.difference
            test.seeds_needed = statistics.seeds_needed(spreads, wanted, alpha)
    for test in tests:
        both = table[test.env][test.agent], table[test.env][test.other]
        test.verdict = verdicts.of_test(
            test, *both, len(made), options.difference, found.leads(test)
        )
    return tests


def _aggregate(found: Findings, table: Table, options: Options) -> None:
    agents = list(dict.fromkeys(agent for own in table.values() for agent in own))
    envs = [env for env, own in table.items() if len(own) == len(agents)]
    if len(table) < 2:
        return
    if left := [env for env in table if env not in envs]:
        rest = "" if envs[1:] else " That leaves too few for figures across environments."
        found.warnings.append(f"Not every agent has a score on {', '.join(left)}.{rest}")
    if len(envs) < 2:
        return
    if options.ranges and (lacking := [env for env in envs if env not in options.ranges]):
        raise UsageError(f"Give a range for every environment, or for none: {lacking[0]} has none.")
    found.ranges_from = "user" if options.ranges else "runs"
    normalized: Table = {}
    for env in envs:
        pooled = np.concatenate(list(table[env].values()))
        low, high = options.ranges.get(env, (float(pooled.min()), float(pooled.max())))
        found.ranges[env] = low, high
        varies = env in options.ranges or (len(pooled) > 1 and statistics.spread(pooled) > 0)
        worst, best = (high, low) if options.lower_is_better else (low, high)
        normalized[env] = {
            agent: (values - worst) / (best - worst) if varies else np.full(len(values), 0.5)
            for agent, values in table[env].items()
        }

    def estimate(
        statistic: Callable[[Sequence[np.ndarray]], np.ndarray],
        agent: str,
        other: str | None = None,
    ) -> Aggregate:
        strata = [normalized[env][name] for name in (agent, other) if name for env in envs]
        enough = min(map(len, strata)) > 1
        low, high = statistics.bootstrap(statistic, strata) if enough else (None, None)
        return Aggregate(agent, other, float(statistic(strata)), low, high)

    found.iqm = [estimate(statistics.interquartile_mean, agent) for agent in agents]
    pairs = _pairs(agents, options.baseline)
    found.improvement = [estimate(statistics.improvement, *pair) for pair in pairs]
    if 1 < (fewest := min(len(v) for env in envs for v in table[env].values())) < FEW_SEEDS:
        found.warnings.append(
            f"With {fewest} seeds the bootstrap's intervals across environments are too narrow: "
            "they hold the true value less often than 95%."
        )
