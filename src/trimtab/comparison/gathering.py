"""Reads every path that the user gave, and names each variant of an agent differently."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from trimtab import metrics
from trimtab.comparison import foreign, foreign_files
from trimtab.comparison.curve import Curve, differing_besides_agent, grouped
from trimtab.comparison.folders import find_runs, read_run
from trimtab.comparison.naming import labelled, parse_argument, with_environments
from trimtab.comparison.table_file import read_curves
from trimtab.errors import UsageError
from trimtab.text import as_label


def gather(
    paths: Sequence[str | os.PathLike[str]], metric: str, tag: str | None, warnings: list[str]
) -> list[Curve]:
    if not paths:
        raise UsageError("Name at least one folder of runs or CSV file of curves.")
    found: list[tuple[str, Curve]] = []
    seen: set[Path] = set()
    for argument in map(parse_argument, paths):
        read = [
            (str(named[0]), curve)
            for named in foreign.by_run(argument.paths)
            for curve in _read(named, argument.label, metric, tag, seen, warnings)
        ]
        own = labelled([curve for _, curve in read], argument)
        found += [(path, curve) for (path, _), curve in zip(read, own, strict=True)]
    curves = _by_task([curve for _, curve in found])
    if metrics.column(metric) != metrics.RETURN:
        curves = _across_arguments(curves)
    curves = _by_settings(_by_edition(with_environments(curves)))
    curves = _without_repeats(_by_argument([given for given, _ in found], curves), warnings)
    for kind in ("agent", "env"):
        spellings: dict[str, str] = {}
        for name in dict.fromkeys(getattr(curve, kind) for curve in curves):
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                warnings.append(f"{other!r} and {name!r} differ only in case, and are kept apart.")
    return curves


def _read(
    named: list[Path],
    label: str | None,
    metric: str,
    tag: str | None,
    seen: set[Path],
    warnings: list[str],
) -> list[Curve]:
    """`named` is a folder, or one run's files. Paths in `seen` are skipped, as already read."""
    path = named[0]

    def is_new(one: Path) -> bool:
        new = one.resolve() not in seen
        seen.add(one.resolve())
        return new

    if path.is_dir() and (folders := list(find_runs(path, warnings))):
        return [read_run(folder) for folder in folders if is_new(folder.path)]
    if path.is_dir() and not label:
        hint = "Name a CSV file of curves itself, and another tool's logs as LABEL=PATH."
        raise UsageError(f"{path} holds no runs. {' '.join(warnings[-3:]) or hint}")
    if not (logs := foreign.find_logs(path, warnings) if path.is_dir() else [named]):
        raise UsageError(f"{path} holds no runs, and no logs of another tool.")
    curves = []
    for files in (files for files in logs if is_new(files[0])):
        if not foreign_files.is_log(files[0]):
            curves += read_curves(files[0], warnings, metric)
        elif label:
            curves.append(foreign.read_log(files, label, metric, tag))
        else:
            raise UsageError(f"{path} is another tool's log. Give it a name, as in LABEL={path}.")
    return curves


def _across_arguments(curves: list[Curve]) -> list[Curve]:
    """Treat environment arguments as a setting, if otherwise no environment has two agents.

    Two reward designs have different returns, but can be compared by a metric such as success.
    """
    envs = grouped(curves)
    if len(envs) < 2 or any(len(agents) > 1 for agents in envs.values()):
        return curves

    def moved(curve: Curve) -> Curve:
        if not curve.task or curve.named_env:
            return curve
        name, _, arguments = curve.env.partition(" ")
        settings = curve.settings | {"env_kwargs": arguments or "none"}
        own = curve.foreign | {"env_kwargs"}
        return dataclasses.replace(curve, env=name, settings=settings, foreign=own)

    together = [moved(curve) for curve in curves]
    return together if len(grouped(together)) < len(envs) else curves


def _by_task(curves: list[Curve]) -> list[Curve]:
    """Group runs by their evaluation environment. The training one then counts as a setting."""
    trained_on: dict[str, set[str]] = {}
    for curve in curves:
        if curve.task and not curve.named_env:
            trained_on.setdefault(curve.task, set()).add(curve.env)

    def moved(curve: Curve) -> Curve:
        if not curve.task or curve.named_env or len(trained_on[curve.task]) == 1:
            return curve
        settings = curve.settings | {"eval_env": None, "trained_on": curve.env}
        own = curve.foreign | {"trained_on"}
        return dataclasses.replace(curve, env=curve.task, settings=settings, foreign=own)

    return [moved(curve) for curve in curves]


def _by_edition(curves: list[Curve]) -> list[Curve]:
    """Name the editions of a preset apart, since a retuned preset is a different agent."""
    editions: dict[str, set[int]] = {}
    for curve in curves:
        editions.setdefault(curve.agent, set()).update(filter(None, [curve.edition]))
    return [
        dataclasses.replace(curve, agent=f"{curve.agent} edition={curve.edition}")
        if curve.edition and len(editions[curve.agent]) > 1
        else curve
        for curve in curves
    ]


def _by_settings(curves: list[Curve]) -> list[Curve]:
    """Name an agent's runs apart if their settings differ: they are separate experiments."""
    names: dict[str, dict[str, None]] = {}
    for agents in grouped(curves).values():
        for agent, own in agents.items():
            names.setdefault(agent, {}).update(dict.fromkeys(differing_besides_agent(own)))

    def renamed(curve: Curve) -> Curve:
        apart = [name for name in names[curve.agent] if name in curve.settings]
        label = [curve.agent, *(f"{name}={as_label(curve.settings[name])}" for name in apart)]
        return dataclasses.replace(curve, agent=" ".join(label), foreign=curve.foreign - {*apart})

    return [renamed(curve) for curve in curves]


def _by_argument(arguments: list[str], curves: list[Curve]) -> list[Curve]:
    """Add the path to an agent's name if the same seeds are under each of several given paths."""
    holders: dict[tuple[str, str, str], set[str]] = {}
    for argument, curve in zip(arguments, curves, strict=True):
        holders.setdefault((curve.agent, curve.env, curve.seed), set()).add(argument)
    holding: dict[str, set[str]] = {}
    clashing: dict[str, set[str]] = {}
    for (agent, _, _), given in holders.items():
        holding.setdefault(agent, set()).update(given)
        clashing.setdefault(agent, set()).update(given if len(given) > 1 else ())
    return [
        dataclasses.replace(curve, agent=f"{curve.agent} ({argument})")
        if holding[curve.agent] == clashing[curve.agent]
        else curve
        for argument, curve in zip(arguments, curves, strict=True)
    ]


def _without_repeats(curves: list[Curve], warnings: list[str]) -> list[Curve]:
    """Drop duplicate seeds, which would otherwise pass for independent evidence."""
    kept: dict[tuple[str, str, str], Curve] = {}
    for curve in curves:
        key = (curve.agent, curve.env, curve.seed)
        if (other := kept.setdefault(key, curve)) is not curve:
            pair = sorted((other, curve), key=lambda c: (not c.counts, -c.steps.max(initial=0)))
            kept[key] = pair[0]
            warnings.append(
                f"Seed {curve.seed} of {curve.agent} on {curve.env} is there twice. "
                f"{pair[0].origin} counts, and {pair[1].origin} does not."
            )
    return list(kept.values())
