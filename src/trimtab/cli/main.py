"""The entry point: runs a command, and turns our errors into messages and exit codes."""

import io
import sys
import warnings
from typing import Any

from trimtab.cli.parser import parse_arguments
from trimtab.errors import TrimtabError, UsageError


def main(words: list[str] | None = None) -> int:
    """Exits 2 for a user's mistake, 1 for a run that failed, and 130 or 143 for a signal."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As standard error does.
    try:
        arguments = parse_arguments((sys.argv[1:] if words is None else words) or ["--help"])
        from trimtab.cli import commands  # Only now, so that `--help` answers at once.

        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                commands.COMMANDS[arguments.command](arguments)
        except (KeyboardInterrupt, SystemExit) as stop:
            commands.explain_interruption(arguments)
            if isinstance(stop, SystemExit):
                raise
            return 130
    except TrimtabError as error:
        print(f"trimtab: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
