"""The entry point: runs a command, and turns our errors into messages and exit codes."""

import functools
import io
import signal
import sys
import warnings
from argparse import Namespace
from typing import Any

from trimtab import console, signals
from trimtab.errors import StorageError, TrimtabError, UsageError


def main(words: list[str] | None = None) -> int:
    """Exits 2 for a user's mistake, 1 for a run that failed, and 128 plus a signal's number."""
    if words is not None:
        return _run(words)
    # This is the whole process. While it shuts down, Python's own handler would drop a Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return _run(sys.argv[1:])
    finally:
        console.discard_unwritable()


def _run(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As standard error does.
    arguments = Namespace()
    try:
        with signals.listening(), warnings.catch_warnings():
            warnings.showwarning = functools.partial(_show_warning, set())
            from trimtab.cli.parser import parse_arguments

            arguments = parse_arguments(words or ["--help"])
            from trimtab.cli import commands  # Only now, so that `--help` answers at once.

            commands.COMMANDS[arguments.command](arguments)
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop.__cause__, StorageError):
            console.say(f"trimtab: {stop.__cause__}")
        # A command may set `advice` to a function that says how to continue its work.
        if advice := getattr(arguments, "advice", str)():
            console.say(advice)
        if isinstance(stop, SystemExit):
            raise
        return 130
    except TrimtabError as error:
        console.say(f"trimtab: {error}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _show_warning(shown: set[str], message: object, *details: Any, **more: Any) -> None:
    if (text := str(message)) not in shown:
        shown.add(text)
        console.say(f"Warning: {text}")
