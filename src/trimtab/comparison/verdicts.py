"""Findings in plain words."""

import math
from collections.abc import Collection

import numpy as np

from trimtab.comparison.findings import Findings, Score, Test
from trimtab.config.budget import as_duration
from trimtab.metrics import RETURN, signed
from trimtab.statistics import MOST_SEEDS

TRUSTED_SEEDS = 5  # With fewer, the bootstrap misses the truth over twice as often as it should.


def number(value: float) -> str:
    if value == 0:
        return "0.00"
    return f"{value:.2f}" if 1 <= abs(value) < 1e9 else f"{value:.3g}"


def p_value(value: float) -> str:
    return f"{value:.3g}" if value >= 1e-12 else "<1e-12"


def where(found: Findings, scores: Collection[Score]) -> str:
    compared = "Compared" if found.metric == RETURN else f"Compared by {found.metric}"
    if any(times := {one.time for one in scores}):
        if len(times) > 1:
            return f"{compared} at each environment's own time or step."
        return f"{compared} after {as_duration(times.pop() or 0)}."
    steps = [one.step for one in scores]
    if min(steps) == max(steps):
        return f"{compared} at step {min(steps):,}."
    return f"{compared} at each environment's own step, from {min(steps):,} to {max(steps):,}."


def of_test(
    test: Test, a: np.ndarray, b: np.ndarray, tests: int, wanted: float | None, leads: bool
) -> str:
    """`tests` is the number of tests made, and `wanted` the difference the user cares about."""
    gap = number(abs(test.difference))
    ahead, behind = (test.agent, test.other) if leads else (test.other, test.agent)
    tie = math.isclose(a.mean(), b.mean(), rel_tol=1e-12)
    lead = f"{ahead} and {behind} score the same" if tie else f"{ahead} leads {behind} by {gap}"
    if min(len(a), len(b)) < 2:
        return f"No verdict: {lead}, but a test needs at least two seeds of each."
    if test.p_holm is None or test.low is None or test.high is None or test.detectable is None:
        return f"{lead} in every seed. With no spread between seeds there is no test."
    low, high = (test.low, test.high) if test.difference > 0 else (-test.high, -test.low)
    p = f"p = {p_value(test.p_holm)}".replace("= <", "< ")
    p += " after Holm's correction" if tests > 1 else ""
    evidence = f"{'uncorrected ' * (tests > 1)}95% interval {number(low)} to {number(high)}; {p}"
    if test.significant:
        return f"{ahead} is better than {behind}, by {gap} ({evidence})."
    verdict = (
        f"No significant difference: {lead} ({evidence}). That does not make them equal: these "
        f"seeds could detect a difference of {number(test.detectable)}."
    )
    if tie and not wanted:
        return verdict
    size = f" One of {number(wanted) if wanted else gap}"
    if (needed := test.seeds_needed) is None:
        return f"{verdict}{size} would need over {MOST_SEEDS:,} seeds of each."
    if (more := max(0, needed - len(a)) + max(0, needed - len(b))) == 0:
        return f"{verdict}{size} would probably have shown."
    return f"{verdict}{size} needs about {needed:,} seeds of each, {more:,} more runs."


def overall(found: Findings) -> list[str]:
    """Verdicts across environments, and then each environment's on its leader or the baseline."""
    leaders: dict[str, tuple[float, str]] = {}
    for one in found.scores:
        entry = signed(one.mean, found.lower_is_better), one.agent
        leaders[one.env] = max(leaders.get(one.env, (-math.inf, "")), entry)
    each = [
        f"{test.env}: {test.verdict}"
        for test in found.tests
        if found.baseline or leaders[test.env][1] in (test.agent, test.other)
    ]
    said = []
    best = max(found.iqm, key=lambda one: one.value, default=None)
    for pair in found.improvement:
        if best and (found.baseline or best.agent in (pair.agent, pair.other)):
            flip = pair.value < 0.5
            ahead, behind = (pair.other, pair.agent) if flip else (pair.agent, pair.other)
            chance = f"{1 - pair.value if flip else pair.value:.0%}"
            verdict = (
                f"Across environments: a run of {ahead} beats one of {behind} in {chance} of cases"
            )
            if pair.low is None or pair.high is None:
                said.append(f"{verdict}. One seed gives no interval.")
                continue
            low, high = (1 - pair.high, 1 - pair.low) if flip else (pair.low, pair.high)
            doubt = "" if low > 0.5 else ", which could be chance"
            if (fewest := _fewest_seeds(found, ahead, behind)) < TRUSTED_SEEDS:
                doubt = f", but {fewest} seeds are too few to trust that"
            said.append(f"{verdict} (95% interval {low:.0%} to {high:.0%}){doubt}.")
    counted = [one for one in found.scores if one.env in found.ranges]
    said = [f"{verdict} {where(found, counted)}" for verdict in said]
    if found.scores and not found.tests:
        said.append("No environment has two agents, so there is nothing to test.")
    return said + each


def _fewest_seeds(found: Findings, *agents: str | None) -> int:
    return min(one.seeds for one in found.scores if one.agent in agents and one.env in found.ranges)
