"""`compare`."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from trimtab.comparison import formats
from trimtab.comparison.analysis import Options, analyze
from trimtab.comparison.curve import Curve
from trimtab.comparison.endings import with_short_seeds_marked
from trimtab.comparison.findings import Findings
from trimtab.comparison.gathering import gather
from trimtab.config.fields import parse
from trimtab.errors import UsageError

ScoreRule = Literal["final", "last", "auc", "best"]


class Comparison:
    """It prints as tables with a verdict, and `dict(comparison)` is `to_dict()`."""

    def __init__(self, curves: list[Curve], found: Findings):
        self._curves, self._found = curves, found

    def __repr__(self) -> str:
        return formats.as_text(self._found)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. A figure that does not exist is None, never NaN."""
        return dataclasses.asdict(self._found)

    def to_csv(self) -> str:
        return formats.as_csv(self._found)

    def to_markdown(self) -> str:
        return formats.as_markdown(self._found)

    def to_latex(self) -> str:
        return formats.as_latex(self._found)

    def to_curves(self) -> str:
        """The curves and diagnostics behind it, as CSV that `compare` and `report` read."""
        return formats.curves_as_csv(self._curves)


def compare(
    *paths: str | os.PathLike[str],
    score: ScoreRule = "final",
    at: int | float | str | None = None,
    baseline: str | None = None,
    difference: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Comparison:
    """Say which agent is better on each environment and across them, and how sure that is.

    Args:
        paths: Folders with runs at any depth, and CSV files of `agent,env,seed,step,return`.
        score: A seed's score: the mean of its evaluations in the last 5% of the steps, its last
            one, the mean of its whole curve, or its return where the seeds' mean curve is best.
        at: Compare at this step, and not at the last one that all finished runs share.
        baseline: Test the other agents against this one, and not all pairs.
        difference: Count the seeds needed to detect this difference, and not the observed one.
        ranges: For each environment, the returns that count as 0 and as 1 across environments.
    """
    curves, found = examine(paths, score, at, baseline, difference, ranges)
    if not found.scores:
        cause = next((f" The first cause: {one.error}" for one in curves if one.error), "")
        raise UsageError(f"There is nothing to compare. {' '.join(found.warnings)}{cause}")
    return Comparison(curves, found)


def examine(
    paths: Sequence[str | os.PathLike[str]],
    score: Any,
    at: Any,
    baseline: str | None,
    difference: Any,
    ranges: Mapping[str, Any] | None,
) -> tuple[list[Curve], Findings]:
    options = Options(
        parse("score", score, ScoreRule),
        parse("at", at, int | None, least=1),
        baseline,
        parse("difference", difference, float | None, above=0),
        {env: _range(env, ends) for env, ends in (ranges or {}).items()},
    )
    warnings: list[str] = []
    curves = with_short_seeds_marked(gather(paths, warnings), options.at)
    return curves, analyze(curves, options, warnings)


def _range(env: str, ends: Any) -> tuple[float, float]:
    numbers = parse(f"The range of {env}", ends, tuple[float, ...])
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(f"The range of {env} must be a low and a higher return; got {ends!r}.")
    return numbers
