"""The errors that Trimtab raises on purpose, and helpers that word them."""

import contextlib
import difflib
import importlib
import os
import sys
import warnings
from collections.abc import Iterable
from types import ModuleType


class TrimtabError(Exception):
    """Trimtab's errors derive from this class. The command prints them without a traceback."""


class UsageError(TrimtabError, ValueError):
    """An argument, a setting or a file is invalid."""


class EnvError(TrimtabError, RuntimeError):
    """An environment returned something unusable, or its worker failed."""


class DivergedError(TrimtabError, FloatingPointError):
    """A loss or a weight is no longer finite."""


class StorageError(TrimtabError, OSError):
    """A file could not be written. What was saved before is intact."""


class Unusable(Exception):
    """A value does not fit its space. The code that catches this adds the environment and step."""


class TrimtabWarning(UserWarning):
    """Something that may make a result misleading, with its remedy."""


def warn(message: str) -> None:
    """The warning points at the user's own line."""
    frame, level = sys._getframe(), 1
    ours = os.path.dirname(__file__) + os.sep, contextlib.__file__
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TrimtabWarning, stacklevel=level)


DIVERGED = "Training diverged"


def diverged(step: int, what: str) -> DivergedError:
    return DivergedError(
        f"{DIVERGED} by step {step:,}: {what} is not finite. Files saved earlier are "
        "intact. Try lower learning rates, or normalize_observations and normalize_rewards."
    )


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that proposes the nearest valid word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(valid), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def install_command(extra: str) -> str:
    """The pip command that adds an extra to the installed Trimtab, wherever that came from."""
    # pyproject.toml says why that extra leaves dm_control itself out.
    then = " && pip install --no-deps dm-control" if extra == "dm-control" else ""
    return f'pip install "trimtab[{extra}]"{then}'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the {extra!r} extra ({error}). Run: {install_command(extra)}"
        ) from error
