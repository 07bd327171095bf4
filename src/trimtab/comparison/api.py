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
from trimtab.comparison.judging import judged_by, with_silence_as_zero
from trimtab.config.fields import parse
from trimtab.display import chart, markup
from trimtab.errors import UsageError

ScoreRule = Literal["final", "last", "auc", "best"]


class Comparison:
    """`compare` returns this result. Printing it shows the tables and the verdict."""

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
        """Return all results, ready for JSON, as `dict(comparison)` does. Missing ones are None."""
        return dataclasses.asdict(self._found)

    def to_csv(self) -> str:
        """Return the scores, tests and aggregates as one CSV table, at full precision."""
        return formats.as_csv(self._found)

    def to_markdown(self) -> str:
        """Return the tables, the warnings and the verdict as Markdown."""
        return formats.as_markdown(self._found)

    def to_latex(self) -> str:
        """Return the tables as LaTeX for booktabs, with the warnings and verdicts as comments."""
        return formats.as_latex(self._found)

    def to_curves(self) -> str:
        """Return the learning curves and diagnostics as CSV that `compare` and `report` read."""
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
        paths: Folders with runs at any depth, and CSV files of `agent,env,seed,step,return`. Give
            another tool's logs as "label=path".
        score: How a seed is scored. "final" is the mean of its evaluations in the last 5% of the
            steps, "last" is its last evaluation, "auc" is the mean of its whole curve, and "best"
            is its value where the seeds' mean curve is best.
        at: Compare at this step, instead of the last step that all finished runs share.
        baseline: Test the other agents against this agent, instead of testing all pairs.
        difference: Count the seeds needed to detect this difference, instead of the observed one.
        ranges: For each environment, the returns that count as 0 and as 1 across environments.
        metric: What is scored: "return", "length", or a key of `info` such as "is_success". A key
            may end in ":last", ":sum", ":max" or ":mean", which is taken over an episode.
        lower_is_better: Whether lower values of the metric are better.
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
    """Do the work of `compare`, but raise no error if no run has a score."""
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
    curves = with_silence_as_zero(with_short_seeds_marked(curves, options.at))
    judged = judged_by(curves, options.metric, warnings)
    return Comparison(curves, judged, analyze(judged, options, warnings))


def _range(env: str, ends: Any) -> tuple[float, float]:
    numbers = parse(f"The range of {env}", ends, tuple[float, ...])
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(f"The range of {env} must be a low and a higher return; got {ends!r}.")
    return numbers
