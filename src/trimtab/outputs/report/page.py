"""`report`: one HTML file that loads nothing and runs no script."""

import os
from collections.abc import Mapping
from pathlib import Path

from trimtab.comparison import layout
from trimtab.comparison.api import ScoreRule, examine
from trimtab.comparison.findings import Findings
from trimtab.comparison.formats import as_html
from trimtab.comparison.panels import agents_of
from trimtab.config.fields import parse
from trimtab.display import chart, markup
from trimtab.errors import UsageError, import_extra
from trimtab.outputs.report import gallery, summaries
from trimtab.outputs.report.diagnoses import diagnose
from trimtab.outputs.report.gallery import DIAGNOSTICS, LEARNING, Exhibit
from trimtab.outputs.report.logs import read_logs
from trimtab.paths import as_path
from trimtab.runs import files

_MOST_UNFOLDED = 2  # With more environments than this, their diagnostics are folded.
_NOTES = {
    LEARNING: "Thick lines are means over seeds, unsmoothed, where all of them have data. A cross "
    "marks where a seed diverged or failed. A band needs three seeds. Point at a chart for values.",
    DIAGNOSTICS: "Long curves are averaged over equal stretches. Your own metrics are from the "
    "evaluations.",
}
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; media-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Trimtab report</title></head>
<body>{}</body></html>
"""


def report(
    *paths: str | os.PathLike[str],
    out: str | os.PathLike[str] = "report.html",
    figures: str | os.PathLike[str] | None = None,
    score: ScoreRule = "final",
    at: int | float | str | None = None,
    baseline: str | None = None,
    difference: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    metric: str = "return",
    lower_is_better: bool = False,
    tag: str | None = None,
    video: bool = False,
) -> Path:
    """Write verdicts, findings, curves and diagnostics to one HTML file, and return its path.

    Arguments that are not listed here are the same as in `compare`.

    Args:
        out: The HTML file to write.
        figures: A folder in which to write each figure too, as SVG, PDF and PNG.
        video: Show a video of each agent's best policy. This imports the runs' environments.
    """
    path, folder = as_path(out), None if figures is None else as_path(figures)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"out must name an .html file; got {path}.")
    if folder:
        import_extra("matplotlib", "plots")
    result = examine(paths, score, at, baseline, difference, ranges, metric, lower_is_better, tag)
    curves, found, agents = result._curves, result._found, agents_of(result._curves)
    logs, videos = read_logs(curves, found.warnings), ""
    if parse("video", video, bool):
        from trimtab.outputs.report.clips import clips  # It needs JAX.

        videos = clips(result._judged, found)
    shown = list(gallery.exhibits(logs, result._judged, found.metric))
    if folder:
        from trimtab.outputs.report.figures import write_all

        write_all(folder, shown, found.iqm, agents)
    warnings, verdicts = layout.sentences(found)
    envs, pairs = {c.env for c in curves}, {(c.env, c.agent) for c in curves}
    summary = f"{len(curves):,} run(s) of {len(agents)} agent(s) on {len(envs)} environment(s)"
    parts = [
        "<h1>Trimtab report</h1>",
        markup.note(summary),
        as_html(verdicts) if len(agents) > 1 else "",
        as_html(layout.Sentences("Findings", diagnose(logs, found))),
        as_html(warnings),
        chart.legend(agents, len(curves) > len(pairs)) if shown and curves[1:] else "",
        _charts(LEARNING, shown, agents, fold=False),
        as_html(summaries.last_evaluations(curves)),
        *(as_html(table, _beside(table, found, agents)) for table in layout.tables(found)),
        markup.section("Videos", videos),
        _charts(DIAGNOSTICS, shown, agents, fold=len(envs) > _MOST_UNFOLDED),
        as_html(summaries.settings(curves)),
        as_html(layout.flagged(found)),
    ]
    files.write(path, _PAGE.format(markup.styled("".join(parts), len(agents))).encode())
    return path


def _charts(section: str, shown: list[Exhibit], agents: list[str], fold: bool) -> str:
    by_env: dict[str, list[str]] = {}
    for one in shown:
        if one.section == section:
            by_env.setdefault(one.env, []).extend(chart.chart(p, agents) for p in one.panels)
    titled = markup.folded if fold else markup.heading
    content = "".join(titled(env, chart.grid(charts)) for env, charts in by_env.items())
    return markup.section(section, content and markup.note(_NOTES[section]) + content)


def _beside(table: layout.Table, found: Findings, agents: list[str]) -> str:
    if table.title != layout.ACROSS or not found.iqm:
        return ""
    rows = {
        one.agent: [one.value if x is None else x for x in (one.value, one.low, one.high)]
        for one in found.iqm
    }
    return chart.grid([chart.intervals(rows, agents)])
