"""`compare`."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from trimtab import metrics
from trimtab.comparison import formats, layout, panels
from trimtab.comparison.analysis import Options, analyze
from trimtab.comparison.curve import Curve, grouped
from trimtab.comparison.endings import with_short_seeds_marked
from trimtab.comparison.findings import Findings
from trimtab.comparison.gathering import gather
from trimtab.comparison.judging import judged_by, with_silence_as_failure
from trimtab.config.fields import parse
from trimtab.display import chart, markup
from trimtab.errors import UsageError

ScoreRule = Literal["final", "last", "auc", "best"]


class Comparison:
    """The result of `compare`. Printing it shows the tables and the verdict."""

    def __init__(self, curves: list[Curve], judged: list[Curve], found: Findings):
        self._curves, self._judged, self._found = curves, judged, found

    def __repr__(self) -> str:
        return formats.as_text(self._found)

    def _repr_html_(self) -> str:
        """For a notebook."""
        agents, envs = panels.agents_of(self._judged), grouped(self._judged)
        parts = [chart.legend(agents, several_seeds=len(self._judged) > len(agents) * len(envs))]
        for env, own in envs.items():
            shown = panels.scored([c for seeds in own.values() for c in seeds], self._found.metric)
            parts.append(markup.heading(env, chart.grid([chart.chart(p, agents) for p in shown])))
        parts += map(formats.as_html, layout.blocks(self._found))
        return markup.styled("".join(parts), len(agents))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def to_dict(self) -> dict[str, Any]:
        """All figures, ready for JSON, as `dict(comparison)` gives them. Missing ones are None."""
        return dataclasses.asdict(self._found)

    def to_csv(self) -> str:
        """The scores, tests and aggregates as one table, with all their digits."""
        return formats.as_csv(self._found)

    def to_markdown(self) -> str:
        """The tables, the warnings and the verdict."""
        return formats.as_markdown(self._found)

    def to_latex(self) -> str:
        """The tables, which need the package booktabs. Warnings and verdicts are comments."""
        return formats.as_latex(self._found)

    def to_curves(self) -> str:
        """The curves and diagnostics behind it, as CSV that `compare` and `report` read."""
        return formats.curves_as_csv(self._curves, self._found.metric)


def compare(
    *paths: str | os.PathLike[str],
    score: ScoreRule = "final",
    at: int | float | str | None = None,
    baseline: str | None = None,
    difference: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    metric: str = "return",
    lower_is_better: bool = False,
    tag: str | None = None,
) -> Comparison:
    """Say which agent is better on each environment and across them, and how sure that is.

    Args:
        paths: Folders with runs at any depth, and CSV files of `agent,env,seed,step,return`.
            Another tool's logs are named as "label=path".
        score: A seed's score: the mean of its evaluations in the last 5% of the steps, its last
            one, the mean of its whole curve, or its return where the seeds' mean curve is best.
        at: Compare at this step, and not at the last one that all finished runs share.
        baseline: Test the other agents against this one, and not all pairs.
        difference: Count the seeds needed to detect this difference, and not the observed one.
        ranges: For each environment, the returns that count as 0 and as 1 across environments.
        metric: What is scored: "return", "length", or a value of `info` such as "is_success". That
            may end in ":last", ":sum", ":max" or ":mean", which is taken over an episode.
        lower_is_better: Whether that is so of the metric.
        tag: The tag or column that holds the return in other tools' logs.
    """
    result = examine(paths, score, at, baseline, difference, ranges, metric, lower_is_better, tag)
    if not (found := result._found).scores:
        cause = next((f" The first cause: {one.error}" for one in result._curves if one.error), "")
        raise UsageError(f"There is nothing to compare. {' '.join(found.warnings)}{cause}")
    return result


def examine(
    paths: Sequence[str | os.PathLike[str]],
    score: Any,
    at: Any,
    baseline: str | None,
    difference: Any,
    ranges: Mapping[str, Any] | None,
    metric: Any,
    lower_is_better: Any,
    tag: Any,
) -> Comparison:
    """Unlike `compare`, it may find no score at all."""
    options = Options(
        parse("score", score, ScoreRule),
        parse("at", at, int | None, least=1),
        baseline,
        parse("difference", difference, float | None, above=0),
        {env: _range(env, ends) for env, ends in (ranges or {}).items()},
        parse("metric", metric, str),
        parse("lower_is_better", lower_is_better, bool),
    )
    metrics.check(options.metric)
    warnings: list[str] = []
    curves = gather(paths, options.metric, parse("tag", tag, str | None), warnings)
    curves = with_silence_as_failure(with_short_seeds_marked(curves, options.at))
    judged = judged_by(curves, options.metric, warnings)
    return Comparison(curves, judged, analyze(judged, options, warnings))


def _range(env: str, ends: Any) -> tuple[float, float]:
    numbers = parse(f"The range of {env}", ends, tuple[float, ...])
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(f"The range of {env} must be a low and a higher return; got {ends!r}.")
    return numbers
