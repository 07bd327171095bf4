"""Paths that a user gave, and the search path for a child process."""

import os
import sys
from pathlib import Path
from typing import Any

from trimtab.errors import UsageError

_LONGEST_NAME = 255  # Bytes, on nearly every file system.


def as_path(given: Any) -> Path:
    """The path with `~` expanded. It need not exist, but the system must be able to look it up."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"Expected the path of a file or folder; got {given!r:.80}.")
    path = Path(os.path.expanduser(given))
    for name in path.parts:
        if (size := len(os.fsencode(name))) > _LONGEST_NAME:
            raise UsageError(
                f"The name {name[:30]}… has {size:,} bytes, and a file or folder's name may have "
                f"{_LONGEST_NAME}."
            )
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"Cannot use the path {str(path)!r:.200}: {cause}.") from error
    return path


def child_variables() -> dict[str, str]:
    """The environment variables with which a new interpreter finds the modules that we do."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
