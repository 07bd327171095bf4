"""Decides which charts a report has."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trimtab import metrics
from trimtab.comparison import panels
from trimtab.comparison.curve import Curve, grouped
from trimtab.display.bands import Line, averaged
from trimtab.display.looks import Panel
from trimtab.outputs.report.logs import Log

LEARNING, DIAGNOSTICS = "Learning curves", "Diagnostics"
_SUCCESS = metrics.column(metrics.SUCCESS)
_EPISODES = {
    "train/return": "Training return",
    f"train/{_SUCCESS}": "Training success",
    "train/length": "Training episodes' length",
}
_LEARNER = {
    "eval/value": "Q or V, and the real return (dotted)",
    "learner/critic_loss": "Critic loss",
    "learner/actor_loss": "Actor loss",
    "learner/entropy": "Entropy",
    "eval/at_bounds": "Share of actions at a bound",
    "time/steps_per_second": "Steps per second",
}
_REFERENCES = {"eval/value": "eval/discounted_return"}
_DIAGNOSTICS = {
    "policy_sigma": "Policy σ",
    "smoothing_gap": "Smoothing gap",
    "action_gap": "Action gap",
    "value_estimate": "Estimated value",
    "value_true": "True value",
    "value_bias": "Value bias",
}
_MOST_METRICS = 12
_POINTS_IN_ALL, _FEWEST_POINTS, _MOST_POINTS = 20_000, 40, 200  # Limits for each diagnostic.


class Exhibit(NamedTuple):
    section: str
    env: str
    name: str  # In its files' names, this follows the environment's name.
    panels: list[Panel]


def exhibits(logs: Mapping[Curve, Log], judged: list[Curve], metric: str) -> Iterator[Exhibit]:
    own_column = metrics.column(metric)
    most = min(max(_POINTS_IN_ALL // max(1, len(logs)), _FEWEST_POINTS), _MOST_POINTS)
    for env, agents in grouped(list(logs)).items():
        curves = [curve for seeds in agents.values() for curve in seeds]
        found = {
            (LEARNING, own_column): panels.scored([c for c in judged if c.env == env], metric),
            **{
                (LEARNING, column): panels.evaluated(curves, column)
                for column in (_SUCCESS, metrics.RETURN)
                if column != own_column
            },
        }
        for name, panel in _diagnostics({curve: logs[curve] for curve in curves}, own_column):
            lines, references = (_averaged(one, most) for one in (panel.lines, panel.references))
            found[DIAGNOSTICS, name] = [panel._replace(lines=lines, references=references)]
        for (section, name), shown in found.items():
            if shown:
                yield Exhibit(section, env, "returns" if name == metrics.RETURN else name, shown)


def _diagnostics(logs: Mapping[Curve, Log], own_column: str) -> Iterator[tuple[str, Panel]]:
    def lines(tag: str | None) -> dict[str, list[Line]]:
        return panels.by_agent({curve: log[tag] for curve, log in logs.items() if tag in log})

    def logged(titles: Mapping[str, str]) -> Iterator[tuple[str, Panel]]:
        for tag in filter(lines, titles):
            yield tag, Panel("Steps", titles[tag], lines(tag), lines(_REFERENCES.get(tag)))

    yield from logged(_EPISODES)
    columns = {name for curve in logs for name in curve.metrics} - {own_column, _SUCCESS}
    own = sorted(c for c in columns if c.startswith(metrics.INFO) and not metrics.split(c)[1])
    for column in own[:_MOST_METRICS]:
        yield from ((column, panel) for panel in panels.evaluated(list(logs), column))
    yield from logged(_LEARNER)
    for key, title in _DIAGNOSTICS.items():
        if series := {curve: curve.diagnostics[key] for curve in logs if key in curve.diagnostics}:
            yield key, Panel("Steps", title, panels.by_agent(series))


def _averaged(lines: Mapping[str, Sequence[Line]], most: int) -> dict[str, list[Line]]:
    return {agent: [averaged(line, most) for line in own] for agent, own in lines.items()}
