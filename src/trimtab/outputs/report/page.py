"""`report`: one HTML file that loads nothing and runs no script."""

import html
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from trimtab.comparison import layout
from trimtab.comparison.api import ScoreRule, examine
from trimtab.comparison.curve import Curve, differing, grouped
from trimtab.comparison.findings import Findings
from trimtab.comparison.layout import Sentences, Table
from trimtab.errors import UsageError, import_extra
from trimtab.paths import as_path
from trimtab.runs import files
from trimtab.text import as_file_name, as_label, printable

_MOST_SHOWN = 8
_ABOUT_CURVES = """<p class="note">Thick lines are means over seeds, unsmoothed, where all of
them have data. A cross marks where a seed diverged or failed. A band needs three seeds.</p>
<p><label><input type="checkbox" id="show-seeds" checked> Single seeds</label>
<label><input type="checkbox" id="show-bands" checked> 95% confidence bands</label></p>"""
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Trimtab report</title><style>{style}</style></head>
<body><h1>Trimtab report</h1><p class="note">{summary}</p>
{body}
</body></html>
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
) -> Path:
    """Write verdicts, curves and diagnostics to the HTML file `out`, and return its path.

    `figures` is a folder that also gets each figure as SVG, PDF and PNG. The other arguments are
    those of `compare`.
    """
    path = as_path(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"out must name an .html file; got {path}.")
    import_extra("matplotlib", "plots")
    curves, found = examine(paths, score, at, baseline, difference, ranges)
    drawn = _figures(curves, found, None if figures is None else as_path(figures))
    warnings, verdicts = layout.sentences(found)
    sections = [
        _sentences(verdicts),
        _sentences(warnings),
        _section(
            "Learning curves", drawn["Learning curves"] and _ABOUT_CURVES + drawn["Learning curves"]
        ),
        *(_table(table, drawn[table.title]) for table in layout.tables(found)),
        _section("Diagnostics", drawn["Diagnostics"]),
        _table(_settings(curves)),
        _table(layout.flagged(found)),
    ]
    counts = [len({getattr(curve, kind) for curve in curves}) for kind in ("agent", "env")]
    page = _PAGE.format(
        style=Path(__file__).with_name("style.css").read_text(encoding="utf-8"),
        summary=f"{len(curves):,} run(s) of {counts[0]} agent(s) on {counts[1]} environment(s)",
        body="\n".join(filter(None, sections)),
    )
    files.write(path, page.encode())
    return path


def _figures(curves: list[Curve], found: Findings, folder: Path | None) -> dict[str, str]:
    """The figures' HTML, by the title of the section that shows them."""
    from trimtab.outputs.report import figures, gallery

    sections: dict[str, str] = defaultdict(str)
    taken: set[str] = set()
    with figures.style():
        for section, name, figure in gallery.everything(curves, found):
            svg = figures.render(figure, "svg")
            # The page needs neither the XML prologue nor the metadata.
            inline = re.sub(r"(?s)^.*?(?=<svg)|<metadata>.*?</metadata>", "", svg.decode())
            sections[section] += f'<figure role="img" aria-label="{_text(name)}">{inline}</figure>'
            if folder:
                stem = as_file_name(name)
                while stem.casefold() in taken:
                    stem += "_"
                taken.add(stem.casefold())
                files.write(folder / f"{stem}.svg", svg)
                for kind in ("pdf", "png"):
                    files.write(folder / f"{stem}.{kind}", figures.render(figure, kind))
    return sections


def _settings(curves: list[Curve]) -> Table:
    """A setting that only some agents have is no difference between the others."""
    groups = grouped([curve for curve in curves if curve.settings])
    rows: dict[tuple[str, str], list[str]] = {}
    for env, own in groups.items():
        for name in differing([curve for seeds in own.values() for curve in seeds]):
            holders: dict[str, list[str]] = {}
            for agent, seeds in own.items():
                values = (as_label(c.settings[name]) for c in seeds if name in c.settings)
                for value in dict.fromkeys(values):
                    holders.setdefault(value, []).append(agent)
            said = "; ".join(f"{value} for {', '.join(names)}" for value, names in holders.items())
            rows.setdefault((name, said), []).append(env)
    return Table(
        "What differs between the agents' settings",
        ["Setting", "Values", "Environments"],
        [
            [name, said, "all" if len(envs) == len(groups) else ", ".join(envs)]
            for (name, said), envs in rows.items()
        ],
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _section(title: str, content: str, kind: str = "") -> str:
    return content and f'<section class="{kind}"><h2>{_text(title)}</h2>\n{content}</section>'


def _sentences(block: Sentences) -> str:
    """A long list folds up, so that the curves stay near the top."""
    items = [f"<li>{_text(line)}</li>\n" for line in block.lines]
    shown, folded = "".join(items[:_MOST_SHOWN]), items[_MOST_SHOWN:]
    more = f"<details><summary>{len(folded)} more</summary><ul>{''.join(folded)}</ul></details>"
    content = shown and f"<ul>{shown}</ul>{more if folded else ''}"
    return _section(block.title, content, block.title.lower())


def _table(table: Table, figure: str = "") -> str:
    def row(cells: list[str], tag: str) -> str:
        kinds = (' class="number"' * (i in table.numbers) for i in range(len(cells)))
        inner = (f"<{tag}{kind}>{_text(c)}</{tag}>" for kind, c in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(inner)}</tr>\n"

    if not table.rows:
        return ""
    rows = row(table.header, "th") + "".join(row(cells, "td") for cells in table.rows)
    note = f'<p class="note">{_text(table.note)}</p>' if table.note else ""
    return _section(table.title, f'{figure}<div class="table"><table>{rows}</table></div>{note}')
