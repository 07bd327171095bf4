"""Finds a run's or a policy's environment again, and warns if recorded arguments are dropped."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from trimtab.console import say
from trimtab.envs import arguments
from trimtab.envs.source import Source, import_user_module, resolve
from trimtab.errors import UsageError, warn
from trimtab.text import printable


def resolve_recorded(
    record: Mapping[str, Any],
    env: Any,
    kwargs: Mapping[str, Any] | None,
    argument: str = "env",
    *,
    resuming: bool = False,
) -> Source:
    """The recorded environment, unless the user replaces it. Importing it is announced.

    Passing its name again keeps the recorded arguments. So does its function, when `resuming`.
    """
    if isinstance(env, Source):
        return env
    name, recorded = record["name"], arguments.restored(record)
    if env is None and not record["importable"]:
        raise UsageError(
            f"The environment {name} has no importable name, or arguments that a record cannot "
            f"hold. Pass it again: {argument}=... in Python, --{argument.replace('_', '-')} for "
            "the command."
        )
    if env is None or (isinstance(env, str) and env == name):
        chosen = recorded if kwargs is None else kwargs
        module = record.get("module") if name not in gym.registry else None
        if env is None or module:
            details = f" from {module!r}" * bool(module) + f" with {chosen}" * bool(chosen)
            say(printable(f"Importing the recorded environment {name!r}{details}"))
        if module:
            import_user_module(module)
        source = resolve(name, chosen)
    else:
        source = _passed_again(name, recorded if resuming else None, env, kwargs)
    dropped = {key: value for key, value in (recorded or {}).items() if key not in source.kwargs}
    if dropped and source.instance is None and _bare(source.name) == _bare(name):
        warn(
            f"{name} was recorded with {dropped}, and now gets no such argument(s). "
            f"{argument}_kwargs replaces all arguments, so list those that are to stay."
        )
    return source


def _passed_again(
    name: str, recorded: dict[str, Any] | None, env: Any, kwargs: Mapping[str, Any] | None
) -> Source:
    if kwargs is None and recorded:
        with contextlib.suppress(UsageError):  # Other arguments mean another environment.
            if _bare((source := resolve(env, recorded)).name) == _bare(name):
                return source
    return resolve(env, kwargs)


def is_same_task(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two records name one task. Only importable names count: a lambda's may differ."""
    named = first["importable"] and second["importable"]
    renamed = named and _bare(first["name"]) != _bare(second["name"])
    return arguments.same(first, second) and not renamed


def _bare(name: str) -> str:
    return name.rpartition(":")[2]
