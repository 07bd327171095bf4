"""Starts the process that trains a unit, and reads its messages."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trimtab import signals
from trimtab.runs.folder import RunFolder
from trimtab.studies.units import ENDS, Message, Unit


@dataclass(frozen=True)
class Order:
    unit: Unit
    root: Path
    cores: tuple[int, ...] | None = None
    send_files: bool = False


class UnitProcess:
    """A fresh interpreter, which ends when this one does. Unlike one of `multiprocessing`, it does
    not run the user's script again."""

    def __init__(self, order: Order, variables: Mapping[str, str]):
        self._order = order
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with signals.blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trimtab.studies.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": search_path, **variables},
            )

    def messages(self) -> Iterator[Message]:
        """Every job gets one of `ENDS`, also if the process crashes."""
        process, left = self._process, {job.folder for job in self._order.unit.jobs}
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError), process:
            with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                pickle.dump(self._order, process.stdin)
                process.stdin.flush()
                while True:
                    message = pickle.load(process.stdout)
                    if message.kind in ENDS:
                        left.discard(message.folder)
                    yield message
            process.wait()
        for folder in sorted(left):
            yield crashed(folder, process.returncode, RunFolder(self._order.root / folder))

    def stop(self) -> None:
        """The runs save, and end as interrupted."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()


def crashed(folder: str, code: int | None, run: RunFolder) -> Message:
    how = f"was killed by signal {-code}" if code and code < 0 else f"ended with exit code {code}"
    hint = " It may have run out of memory." if code == -9 else ""
    return Message(folder, "failed", f"Its process {how}.{hint} See {run.log.name} in its folder.")
