"""The tables of a report that a comparison does not have."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

from trimtab import metrics
from trimtab.comparison.curve import Curve, grouped
from trimtab.comparison.layout import Table
from trimtab.text import as_label, as_return

_UNSET = "the default"


def last_evaluations(curves: list[Curve]) -> Table:
    """A table of the last evaluations' success and return, for the runs that report success."""
    success = metrics.column(metrics.SUCCESS)
    rows = [
        [
            env,
            agent,
            f"{fmean(curve.metrics[success][1][-1] for curve in own):.0%}",
            as_return(fmean(curve.returns[-1] for curve in own)),
        ]
        for env, agents in grouped([c for c in curves if c.counts and success in c.metrics]).items()
        for agent, own in agents.items()
    ]
    note = "The mean over seeds of each one's last evaluation."
    return Table(
        "Success", ["Environment", "Agent", "Success", "Return"], rows, frozenset({2, 3}), note
    )


def settings(curves: list[Curve]) -> Table:
    """A table of the settings that differ. Agents that lack a setting are ignored for it."""
    curves = [curve for curve in curves if curve.settings]
    if len(curves) == 1:
        own = {name: curves[0].settings[name] for name in sorted(curves[0].foreign)}
        changed = [[name, as_label(v)] for name, v in (own | _arguments(curves[0], curves)).items()]
        return Table("What differs from the preset", ["Setting", "Value"], changed)
    groups, rows = grouped(curves), dict[tuple[str, str], list[str]]()
    for env, agents in groups.items():
        here = [curve for seeds in agents.values() for curve in seeds]
        values = {curve: curve.settings | _arguments(curve, here) for curve in here}
        for row in _differences(values, lambda curve: curve.agent):
            rows.setdefault(row, []).append(env)
    tasks: dict[str, list[Curve]] = {}
    for curve in curves:
        tasks.setdefault((curve.task or "").partition(" ")[0], []).append(curve)
    for name, own_curves in tasks.items():  # A study may label each variant of a task.
        values = {curve: _arguments(curve, own_curves) for curve in own_curves}
        said = {setting for setting, _ in rows}
        for row in _differences(values, lambda curve: curve.env):
            if row[0] not in said:
                rows[row] = [name]
    everywhere = list(groups)
    return Table(
        "What differs between the agents' settings",
        ["Setting", "Values", "Environments"],
        [[*row, "all" if envs == everywhere else ", ".join(envs)] for row, envs in rows.items()],
    )


def _arguments(curve: Curve, among: list[Curve]) -> dict[str, Any]:
    names = dict.fromkeys(name for other in among for name in other.arguments)
    return {f"env_kwargs.{name}": curve.arguments.get(name, _UNSET) for name in names}


def _differences(
    values: Mapping[Curve, Mapping[str, Any]], holder: Callable[[Curve], str]
) -> list[tuple[str, str]]:
    holders: dict[str, dict[str, dict[str, None]]] = {}
    for curve, own in values.items():
        for name, value in own.items():
            holders.setdefault(name, {}).setdefault(as_label(value), {})[holder(curve)] = None
    return [
        (name, "; ".join(f"{value} for {', '.join(names)}" for value, names in own.items()))
        for name, own in holders.items()
        if len(own) > 1 and name != "env_kwargs"
    ]
