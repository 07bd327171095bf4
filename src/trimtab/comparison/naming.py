"""Arguments of the form `label=path` and `label@environment=path`."""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.comparison.curve import Curve
from trimtab.errors import UsageError
from trimtab.paths import as_path


class Argument(NamedTuple):
    paths: list[Path]
    label: str | None = None
    env: str | None = None


def parse_argument(given: Any) -> Argument:
    """Parse `path` or `label[@env]=path`. An existing path is never split, even if it has `=`."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(
            f"Expected a folder or a CSV file, each as an argument; got {given!r:.80}."
        )
    name, equals, rest = os.fspath(given).partition("=")
    if (path := as_path(given)).exists():
        return Argument([path])
    label, _, env = (part.strip() for part in name.partition("@"))
    if not (equals and label and rest):
        raise UsageError(f"There is no folder or file {path}.")
    # A shell expands no pattern behind `label=`.
    path = as_path(rest)
    if not (paths := [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))):
        raise UsageError(f"There is no folder or file {given}, nor {path}.")
    return Argument(paths, label, env or None)


def labelled(curves: list[Curve], argument: Argument) -> list[Curve]:
    """The label replaces the agent's name, or goes before it if there are several."""
    if argument.label is None:
        return curves
    several = len({curve.agent for curve in curves}) > 1
    return [
        dataclasses.replace(
            curve,
            agent=f"{argument.label} {curve.agent}" if several else argument.label,
            env=argument.env or curve.env,
            named_env=curve.named_env or bool(argument.env),
        )
        for curve in curves
    ]


def with_environments(curves: list[Curve]) -> list[Curve]:
    """Give a log that names no environment that of the other runs, or the one in its path."""
    envs = list(dict.fromkeys(curve.env for curve in curves if curve.env)) or ["unnamed"]

    def placed(curve: Curve) -> Curve:
        fitting = envs[1:] and [env for env in envs if env.replace("/", "-") in curve.origin]
        if len(found := fitting or envs) > 1:
            raise UsageError(
                f"{curve.origin} does not say which environment it is of. Name that too, as in "
                f"{curve.agent}@{found[0]}=PATH."
            )
        return dataclasses.replace(curve, env=found[0])

    return [curve if curve.env else placed(curve) for curve in curves]
