"""A flag for every setting, made from its declaration."""

import argparse
import dataclasses
from typing import Any, Literal, get_args, get_origin

from trimtab.config.common import RESUME_SETTINGS, Config
from trimtab.config.fields import TEXTS, UNIONS
from trimtab.config.presets import FAMILIES


class _Texts(argparse.Action):
    """Collects a repeatable flag's words in a tuple, since `parser.given` would join a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        setattr(namespace, self.dest, (*(getattr(namespace, self.dest) or ()), *values))


def add_settings(parser: argparse.ArgumentParser, resuming: bool = False) -> None:
    hint = "`trimtab agents NAME` shows an agent's values."
    if resuming:
        hint = "By default they stay as recorded."
    free = {name for kind in FAMILIES.values() for name in kind._changeable(RESUME_SETTINGS)}
    groups = {"": parser.add_argument_group("settings", hint)}
    groups |= {name: parser.add_argument_group(f"settings of {name} agents") for name in FAMILIES}
    for name, fields in settings().items():
        helps = {family: field.metadata["help"] for family, field in fields.items()}
        text = " ".join(f"{family.capitalize()}: {help}" for family, help in helps.items())
        family, field = next(iter(fields.items()))
        if resuming and name not in free:  # Hidden but accepted, so `resume` can say why not.
            _setting(groups[""], field, argparse.SUPPRESS)
        elif len(fields) == 1:
            _setting(groups[family], field, helps[family])
        else:
            _setting(groups[""], max(fields.values(), key=lambda x: len(get_args(x.type))), text)


def settings() -> dict[str, dict[str, dataclasses.Field[Any]]]:
    """Each setting's fields by family, or under "" if it is the same in all."""
    found = {field.name: {"": field} for field in Config._settings()}
    for family, kind in FAMILIES.items():
        for field in kind._settings()[len(Config._settings()) :]:
            found.setdefault(field.name, {})[family] = field
    return found


def _setting(group: Any, field: dataclasses.Field[Any], help: str) -> None:
    flag = field.name.replace("_", "-")
    kind: Any = get_args(field.type)[0] if get_origin(field.type) in UNIONS else field.type
    options: dict[str, Any] = {"metavar": {float: "X", str: "NAME"}.get(kind, "N")}
    if kind is bool:
        options = {"nargs": "?", "const": True, "metavar": "true|false"}
        group.add_argument(
            f"--no-{flag}",
            dest=field.name,
            action="store_const",
            const=False,
            help=argparse.SUPPRESS,
        )
    elif kind == TEXTS:
        options = {"nargs": "+", "metavar": "NAME", "action": _Texts}
    elif get_origin(kind) is tuple:
        options["nargs"] = "+"
    elif get_origin(kind) is Literal:
        options["metavar"] = "|".join(get_args(kind))
    group.add_argument(f"--{flag}", help=help, **options)
