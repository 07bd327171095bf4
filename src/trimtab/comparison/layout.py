"""Findings as tables and lists of plain strings, for any format to escape and write."""

from typing import NamedTuple

from trimtab.comparison.findings import Aggregate, Findings, Score, Test
from trimtab.comparison.scores import RULES
from trimtab.comparison.verdicts import number, p_value
from trimtab.metrics import RETURN

ACROSS = "Across environments"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    numbers: frozenset[int] = frozenset()  # These columns align right.
    note: str = ""


class Sentences(NamedTuple):
    title: str
    lines: list[str]


Block = Table | Sentences


def blocks(found: Findings) -> list[Block]:
    """The tables and lists of sentences that are not empty."""
    filled = [table for table in (*tables(found), flagged(found)) if table.rows]
    return [*filled, *(block for block in sentences(found) if block.lines)]


def sentences(found: Findings) -> list[Sentences]:
    return [Sentences("Warnings", found.warnings), Sentences("Verdict", found.verdicts)]


def tables(found: Findings) -> list[Table]:
    made = sum(test.p is not None for test in found.tests)
    scale = "your ranges" if found.ranges_from == "user" else "the range of all runs' scores"
    note = f"A seed's score is {RULES[found.score]}."
    if found.metric != RETURN:
        note += f" The metric is {found.metric}."
    if found.lower_is_better:
        note += " Lower is better."
    if any(score.time for score in found.scores):
        note += " Runs with a time budget count time in place of steps, and Step is their median."
    return [
        Table(
            "Scores",
            ["Environment", "Agent", "Seeds", "Step", "Mean", "SD", "95% interval"],
            [_score_row(score) for score in found.scores],
            frozenset(range(2, 7)),
            note,
        ),
        Table(
            "Differences",
            ["Environment", "A", "B", "A - B", "95% interval", "t", "p", "Holm's p", "Better"],
            [_test_row(test, found.leads(test)) for test in found.tests],
            frozenset(range(3, 8)),
            f"Two-tailed Welch tests over seeds, with Holm's correction over {made} test(s) at 5%. "
            "The intervals are not corrected.",
        ),
        Table(
            ACROSS,
            ["Agent", "Interquartile mean", "95% interval"],
            [[one.agent, *_estimate(one)] for one in found.iqm],
            frozenset({1, 2}),
            f"Over {len(found.ranges)} environments, normalised by {scale} on each. The intervals "
            "are from a stratified bootstrap.",
        ),
        Table(
            "Probability of improvement",
            ["A", "B", "P(A < B)" if found.lower_is_better else "P(A > B)", "95% interval"],
            [[one.agent, one.other or "", *_estimate(one)] for one in found.improvement],
            frozenset({2, 3}),
        ),
    ]


def flagged(found: Findings) -> Table:
    return Table(
        "Seeds that did not finish",
        ["Environment", "Agent", "Seed", "Status", "Counted", "Cause"],
        [
            [
                one.env,
                one.agent,
                one.seed,
                one.status,
                "yes" if one.counted else "no",
                _cause(one.cause),
            ]
            for one in found.flagged
        ],
        frozenset({2}),
    )


def _cause(cause: str | None) -> str:
    """The last line of an error, which in a worker's traceback is the cause."""
    return (cause or "").strip().rpartition("\n")[2]


def _optional(value: float | None) -> str:
    return "-" if value is None else number(value)


def _interval(low: float | None, high: float | None) -> str:
    return "-" if low is None or high is None else f"{number(low)} to {number(high)}"


def _score_row(one: Score) -> list[str]:
    seeds = f"{one.seeds} ({one.diverged} diverged)" if one.diverged else str(one.seeds)
    numbers = [number(one.mean), _optional(one.std), _interval(one.low, one.high)]
    return [one.env, one.agent, seeds, f"{one.step:,}", *numbers]


def _test_row(test: Test, leads: bool) -> list[str]:
    better = test.agent if leads else test.other
    return [
        test.env,
        test.agent,
        test.other,
        number(test.difference),
        _interval(test.low, test.high),
        _optional(test.t),
        *("-" if p is None else p_value(p) for p in (test.p, test.p_holm)),
        better if test.significant else "no test" if test.p is None else "unclear",
    ]


def _estimate(one: Aggregate) -> list[str]:
    return [f"{one.value:.3f}", "-" if one.low is None else f"{one.low:.3f} to {one.high:.3f}"]
