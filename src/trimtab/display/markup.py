"""Writes text and tables as HTML, with users' text escaped."""

import html
from collections.abc import Collection, Sequence
from pathlib import Path

from trimtab.text import printable


def text(words: str) -> str:
    return html.escape(printable(words))


def styled(content: str, agents: int = 0) -> str:
    """Add the style sheet, which affects only `content`, since a notebook's page is not ours."""
    rules = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    for i in range(agents):
        rules += f".trimtab:has(.show-{i}:not(:checked)) .agent-{i} {{ display: none; }}\n"
    return f'<style>{rules}</style>\n<div class="trimtab">\n{content}\n</div>'


def section(title: str, content: str, kind: str = "") -> str:
    return content and f'<section class="{kind}"><h2>{text(title)}</h2>\n{content}</section>\n'


def heading(title: str, content: str) -> str:
    return content and f"<h3>{text(title)}</h3>{content}"


def folded(summary: str, content: str) -> str:
    return content and f"<details><summary>{text(summary)}</summary>{content}</details>"


def note(words: str) -> str:
    return words and f'<p class="note">{text(words)}</p>'


def bullets(lines: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{text(line)}</li>' for line in lines)}</ul>\n" if lines else ""


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: Collection[int]) -> str:
    """The columns `numbers` align right."""

    def row(cells: Sequence[str], tag: str) -> str:
        kinds = (' class="number"' * (i in numbers) for i in range(len(cells)))
        inner = (f"<{tag}{kind}>{text(c)}</{tag}>" for kind, c in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(inner)}</tr>\n"

    body = row(header, "th") + "".join(row(cells, "td") for cells in rows)
    return f'<div class="table"><table>{body}</table></div>'
