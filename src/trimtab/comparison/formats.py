"""Writes a comparison as text, Markdown, LaTeX, HTML or CSV, with users' names escaped."""

import csv
import dataclasses
import io
import math
import re
import textwrap
from typing import Any

import numpy as np

from trimtab.comparison import layout
from trimtab.comparison.curve import Curve
from trimtab.comparison.findings import Findings
from trimtab.comparison.layout import Table
from trimtab.comparison.table_rows import COLUMNS, DIAGNOSTIC, FROM_TRAINING, TIMES
from trimtab.display import markup
from trimtab.metrics import SUCCESS, column
from trimtab.text import aligned, as_cell, printable

_WIDTH = 100
_MOST_SHOWN = 8
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_CSV_COLUMNS = (
    *("kind", "env", "agent", "other", "step", "seeds", "diverged", "value", "std", "low", "high"),
    *("t", "degrees", "p", "p_holm", "significant", "detectable", "seeds_needed", "verdict"),
)


def as_text(found: Findings) -> str:
    def wrapped(line: str, indent: str = "") -> list[str]:
        return textwrap.wrap(
            printable(line),
            _WIDTH,
            subsequent_indent=indent,
            break_on_hyphens=False,
            break_long_words=False,
        )

    parts = []
    for block in layout.blocks(found):
        if isinstance(block, Table):
            lines = [*aligned([block.header, *block.rows], block.numbers), *wrapped(block.note)]
        else:
            lines = [part for line in block.lines for part in wrapped(f"- {line}", "  ")]
        parts.append("\n".join([block.title, *lines]))
    return "\n\n".join(parts)


def as_markdown(found: Findings) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#@]|:(?=//))", r"\\\1", printable(text))

    def row(cells: list[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    parts = []
    for block in layout.blocks(found):
        parts.append(f"### {block.title}")
        if isinstance(block, Table):
            rule = ["---:" if i in block.numbers else "---" for i in range(len(block.header))]
            parts += ["\n".join(map(row, [block.header, rule, *block.rows])), escaped(block.note)]
        else:
            parts.append("\n".join(f"- {escaped(line)}" for line in block.lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(found: Findings) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text))

    def row(cells: list[str], numbers: frozenset[int] = frozenset()) -> str:
        texts = [escaped(cell) for cell in cells]
        signed = [
            re.sub(r"(?<!e)-(?=\d)", "$-$", t) if i in numbers else t for i, t in enumerate(texts)
        ]
        return " & ".join(signed) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for block in layout.blocks(found):
        if not isinstance(block, Table):
            lines += ["", f"% {block.title}", *(f"% {printable(line)}" for line in block.lines)]
            continue
        columns = "".join("r" if i in block.numbers else "l" for i in range(len(block.header)))
        lines += [
            "",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{escaped(f'{block.title}. {block.note}'.strip())}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            row(block.header),
            r"\midrule",
            *(row(cells, block.numbers) for cells in block.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_html(block: layout.Block, figure: str = "") -> str:
    """A long list folds up, so that what follows stays near the top."""
    if isinstance(block, Table):
        table = markup.table(block.header, block.rows, block.numbers)
        content = figure + table + markup.note(block.note) if block.rows else ""
        return markup.section(block.title, content)
    content = markup.bullets(block.lines[:_MOST_SHOWN])
    if folded := block.lines[_MOST_SHOWN:]:
        content += markup.folded(f"{len(folded)} more", markup.bullets(folded))
    return markup.section(block.title, content, block.title.lower())


def as_csv(found: Findings) -> str:
    """One table with all digits. `kind` says what a row's `value` is."""

    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    kinds: list[tuple[str, list[Any], str]] = [
        ("score", found.scores, "mean"),
        ("difference", found.tests, "difference"),
        ("iqm", found.iqm, "value"),
        ("improvement", found.improvement, "value"),
    ]
    for kind, entries, value in kinds:
        for entry in map(dataclasses.asdict, entries):
            cells = {**entry, "kind": kind, "value": entry[value]}
            writer.writerow({name: as_cell(cell) for name, cell in cells.items()})
    return text.getvalue()


def curves_as_csv(curves: list[Curve], metric: str) -> str:
    """The CSV that `read_curves` reads. It cannot mark a run as unfinished or failed."""
    rows = []
    for curve in curves:
        if curve.status in ("finished", "diverged") or curve.short:
            names = {name: as_cell(getattr(curve, name)) for name in ("agent", "env", "seed")}
            rows += [
                {**names, "step": int(step), **cells} for step, cells in _by_step(curve, metric)
            ]
    more = {name for row in rows for name in row} - set(COLUMNS)
    columns = [*COLUMNS, *(name for name in TIMES if name in more), *sorted(more - set(TIMES))]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _by_step(curve: Curve, metric: str) -> list[tuple[float, dict[str, float]]]:
    series = {"return": (curve.steps, curve.returns)}
    if curve.wall_times is not None:
        series["wall_time"] = curve.steps, curve.wall_times
    if curve.budget:
        series["time_budget"] = curve.steps, np.full(len(curve.steps), curve.budget)
    if curve.played == "training":
        series[FROM_TRAINING] = curve.steps, np.ones(len(curve.steps), int)
    wanted = column(metric), column(SUCCESS)
    series |= {name: curve.metrics[name] for name in wanted if name in curve.metrics}
    series |= {DIAGNOSTIC + name: both for name, both in curve.diagnostics.items()}
    cells: dict[float, dict[str, float]] = {}
    for name, (steps, values) in series.items():
        for step, value in zip(steps.tolist(), values.tolist(), strict=True):
            cells.setdefault(step, {})[name] = value
    if curve.status == "diverged":
        cells[max(cells, default=0) + 1] = {"return": math.nan}
    return sorted(cells.items())
