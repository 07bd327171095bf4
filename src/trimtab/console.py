"""Writes to the standard streams. A closed stream, as after a hang-up, never ends a run."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any, TextIO

from trimtab.errors import StorageError

if TYPE_CHECKING:
    from rich.console import Console


class _Tolerant:
    def __init__(self, stream: TextIO):
        self._stream = stream

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def say(line: str) -> None:
    """One line on standard error."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def write(*lines: str) -> None:
    """A command's result, on standard output."""
    try:
        print("".join(f"{line}\n" for line in lines), end="", flush=True)
    except BrokenPipeError:
        return  # As under `| head`: the reader has all that it wants.
    except OSError as error:
        raise StorageError(f"Could not write to standard output: {error.strerror}.") from error


def discard_unwritable() -> None:
    """Redirect broken streams to /dev/null: a failed flush at exit would change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def progress_console(shown: bool, stream: TextIO | None = None) -> "Console":
    from rich.console import Console

    # A notebook's kernel tells all its child processes that they write to a terminal.
    plain: dict[str, Any] = {"force_terminal": False} if stream else {}
    stream = stream or sys.stderr
    file: Any = stream and _Tolerant(stream)
    return Console(file=file, quiet=not shown, markup=False, highlight=False, emoji=False, **plain)
