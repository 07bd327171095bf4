"""Charts as SVG. Values show on hover and agents can be hidden, using only CSS."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.display import markup
from trimtab.display.bands import MOST_POINTS, Band, Line, band, thinned
from trimtab.display.looks import Panel, look, shortened, tick
from trimtab.text import as_return

# Five units are about a pixel, so that whole numbers are fine enough, and short.
_WIDTH, _HEIGHT = 1800, 1150
_LEFT, _RIGHT, _TOP, _BOTTOM = 290, 1740, 40, 960
_MOST_READINGS = 50


class _Axis(NamedTuple):
    low: float
    high: float
    start: int
    end: int

    @classmethod
    def around(cls, values: np.ndarray, start: int, end: int, margin: float) -> "_Axis":
        low, high = float(values.min()), float(values.max())
        flat = high - low <= 1e-4 * max(abs(low), abs(high))
        room = (0.1 * abs(low) or 1) if flat else margin * (high - low)
        return cls(low - room, high + room, start, end)

    def place(self, values: np.ndarray | float) -> np.ndarray:
        share = np.clip((values - self.low) / (self.high - self.low), 0, 1)
        return np.round(self.start + share * (self.end - self.start)).astype(int)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        gap = next(n * power for n in (1, 2, 2.5, 5, 10) if n * power >= rough)
        return [n * gap for n in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]


def legend(agents: Sequence[str], several_seeds: bool) -> str:
    """The legend's checkboxes control all charts inside the same `markup.styled` block."""
    boxes = [
        (f"show-{i}", f"{_swatch(i)} {markup.text(shortened(agent))}")
        for i, agent in enumerate(agents)
    ]
    if several_seeds:
        boxes += [("show-seeds", "Single seeds"), ("show-bands", "95% bands")]
    labels = (f'<label><input type="checkbox" class="{c}" checked>{t}</label>' for c, t in boxes)
    return f'<p class="legend">{" ".join(labels)}</p>'


def _swatch(index: int) -> str:
    line = f'<path d="M0 25H120" class="mean" {_stroke(index)}/>'
    return f'<svg class="swatch" viewBox="0 0 120 50">{line}</svg>'


def _stroke(index: int) -> str:
    color, dashes = look(index)
    pattern = " ".join(str(9 * length) for length in dashes)
    return f'stroke="{color}"' + (f' stroke-dasharray="{pattern}"' if dashes else "")


def chart(panel: Panel, agents: Sequence[str]) -> str:
    """`agents` lists every agent on the page, so that each keeps its colour in all charts."""
    lines = [x for group in (panel.lines, panel.references) for own in group.values() for x in own]
    across = _Axis.around(np.concatenate([line.x for line in lines]), _LEFT, _RIGHT, 0.01)
    # The y-axis fits the seeds' curves. A band of few seeds is so wide that it would flatten them.
    up = _Axis.around(np.concatenate([line.y for line in lines]), _BOTTOM, _TOP, 0.05)
    shapes, readings = [_frame(across, up, panel.x_label)], []
    for agent, own in panel.lines.items():
        most = min(max(2, *(len(line.x) for line in own)), MOST_POINTS)
        index, mean = agents.index(agent), band(own, most)
        real = band(panel.references[agent]) if agent in panel.references else None
        drawn = "".join(_shapes(own, mean, real, across, up, index))
        shapes.append(f'<g class="agent-{index}" color="{look(index)[0]}">{drawn}</g>')
        readings.append((index, agent, mean or Band(own[0].x, own[0].y, None), real))
    title = markup.text(shortened(panel.y_label))
    return (
        f'<figure><figcaption>{title}</figcaption><div class="plot">'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(shapes)}'
        f"</svg>{_hover(readings, across, panel.x_label)}</div></figure>\n"
    )


def _frame(across: _Axis, up: _Axis, x_label: str) -> str:
    xs, ys = ({int(axis.place(v)): v for v in axis.ticks()} for axis in (across, up))
    grid = [f"M{x} {_TOP}V{_BOTTOM}" for x in xs] + [f"M{_LEFT} {y}H{_RIGHT}" for y in ys]
    texts = [f'<text x="{x}" y="{_BOTTOM + 75}">{_count(v)}</text>' for x, v in xs.items()]
    texts += [
        f'<text x="{_LEFT - 20}" y="{y + 20}" class="y">{tick(v)}</text>' for y, v in ys.items()
    ]
    texts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 25}">{x_label}</text>')
    return f'<path class="grid" d="{"".join(grid)}"/>{"".join(texts)}'


def _count(value: float) -> str:
    size, unit = next((one for one in ((1e6, "M"), (1e3, "k")) if value >= one[0]), (1, ""))
    return tick(value / size) + unit


def _shapes(
    seeds: Sequence[Line],
    mean: Band | None,
    real: Band | None,
    across: _Axis,
    up: _Axis,
    index: int,
) -> Iterator[str]:
    def path(x: np.ndarray, y: np.ndarray) -> str:
        points = np.column_stack([across.place(x), up.place(y)])
        moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
        return f"M{points[0, 0]} {points[0, 1]}l{moves or '0 0'}"

    if mean and mean.margin is not None:
        edge = np.concatenate([mean.mean - mean.margin, (mean.mean + mean.margin)[::-1]])
        yield f'<path class="band" d="{path(np.concatenate([mean.x, mean.x[::-1]]), edge)}"/>'
    if len(seeds) > 1:
        # Seeds are thin lines even if there is no mean: a thick line is always the mean of all.
        each = "".join(path(thinned(line.x), thinned(line.y)) for line in seeds)
        yield f'<path class="seeds{" alone" * (not mean)}" d="{each}"/>'
    if real:
        yield f'<path class="real{" dot" * (len(real.x) == 1)}" d="{path(real.x, real.mean)}"/>'
    if mean:
        kind = "mean dot" if len(mean.x) == 1 else "mean"
        yield f'<path class="{kind}" {_stroke(index)} d="{path(mean.x, mean.mean)}"/>'
    for line in seeds:
        if line.status in ("diverged", "failed"):
            cross = "m-20-20l40 40m0-40l-40 40"
            yield f'<path class="cross" d="{path(line.x[-1:], line.y[-1:])}{cross}"/>'


def _hover(readings: list[tuple[int, str, Band, Band | None]], across: _Axis, unit: str) -> str:
    """Hover strips for a sample of the points. Each reaches halfway to its neighbours."""
    xs = thinned(np.unique(np.concatenate([one[2].x for one in readings])), _MOST_READINGS)
    rows = [f"{unit}: {x:,.0f}" if x >= 100 else f"{unit}: {x:.3g}" for x in xs.tolist()]
    for index, agent, mean, real in readings:
        values = [as_return(value) for value in np.interp(xs, mean.x, mean.mean).tolist()]
        if real:
            pairs = zip(values, np.interp(xs, real.x, real.mean).tolist(), strict=True)
            values = [f"{value} against {as_return(other)}" for value, other in pairs]
        name = markup.text(shortened(agent))
        for i in np.flatnonzero((mean.x[0] <= xs) & (xs <= mean.x[-1])).tolist():
            rows[i] += f'<span class="agent-{index}">{name}: {values[i]}</span>'
    places = across.place(xs)
    edges = np.concatenate([[0], (places[1:] + places[:-1]) // 2, [_WIDTH]])
    strips = (
        f'<div style="flex:{width};--x:{100 * x / _WIDTH:.1f}%" tabindex="-1"><p>{row}</p></div>'
        for width, x, row in zip(np.diff(edges).tolist(), places.tolist(), rows, strict=True)
    )
    return f'<div class="hover">{"".join(strips)}</div>'


def intervals(rows: Mapping[str, Sequence[float]], agents: Sequence[str]) -> str:
    """For each agent a value, with the ends of its interval."""
    across = _Axis.around(np.array(list(rows.values())), 60, _RIGHT, 0.05)
    height, shapes = 150 * len(rows), []
    for number, (agent, values) in enumerate(rows.items()):
        index, y = agents.index(agent), 150 * number + 110
        x, low, high = across.place(np.array(values)).tolist()
        shapes.append(
            f'<g class="agent-{index}" stroke="{look(index)[0]}"><path class="mean" '
            f'd="M{low} {y}H{high}"/><path class="mean dot" d="M{x} {y}h0"/><text class="name" '
            f'x="60" y="{y - 40}">{markup.text(shortened(agent))}</text></g>'
        )
    ticks = {int(across.place(value)): value for value in across.ticks()}
    frame = f'<path class="grid" d="{"".join(f"M{x} 0V{height}" for x in ticks)}"/>'
    frame += "".join(f'<text x="{x}" y="{height + 70}">{tick(v)}</text>' for x, v in ticks.items())
    return (
        "<figure><figcaption>Interquartile mean of normalised scores</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height + 100}">{frame}{"".join(shapes)}</svg></figure>'
    )


def grid(figures: Sequence[str]) -> str:
    return f'<div class="figures">{"".join(figures)}</div>' if figures else ""
