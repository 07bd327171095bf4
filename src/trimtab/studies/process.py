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
from trimtab.paths import child_variables
from trimtab.runs.folder import RunFolder
from trimtab.studies.units import ENDS, Message, Unit


@dataclass(frozen=True)
class Order:
    unit: Unit
    root: Path
    cores: tuple[int, ...] | None = None
    send_files: bool = False


def read_order(descriptor: int) -> Order:
    """Read unbuffered: a thread that is blocked in a buffered read can crash Python at exit."""

    def read(size: int) -> bytes:
        content = b""
        while len(content) < size:
            if not (part := os.read(descriptor, size - len(content))):
                raise EOFError
            content += part
        return content

    return pickle.loads(read(int.from_bytes(read(8))))


class UnitProcess:
    """A fresh interpreter, which ends when this one does. Unlike one of `multiprocessing`, it does
    not run the user's script again."""

    def __init__(self, order: Order, variables: Mapping[str, str]):
        self._order, self.idle = order, False
        with signals.blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trimtab.studies.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**child_variables(), **variables},
            )

    def accepts(self, order: Order) -> bool:
        """Take `order` as the next one if the process is alive and idle, and say whether it did."""
        if self.idle and self._process.poll() is not None:
            self.kill()
        if accepted := self.idle:
            self._order, self.idle = order, False
        return accepted

    def messages(self) -> Iterator[Message]:
        """Every job gets one of `ENDS`, also if the process crashes."""
        process, left = self._process, {job.folder for job in self._order.unit.jobs}
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as ending:
            ending.enter_context(process)
            with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                pickled = pickle.dumps(self._order)
                process.stdin.write(len(pickled).to_bytes(8) + pickled)
                process.stdin.flush()
                while left or not self._order.unit.lasting:
                    message = pickle.load(process.stdout)
                    if message.kind in ENDS:
                        left.discard(message.folder)
                    yield message
                self.idle = True
                ending.pop_all()
                return
            process.wait()
        for folder in sorted(left):
            yield crashed(folder, process.returncode, RunFolder(self._order.root / folder))

    def stop(self) -> None:
        """The runs save, and end as interrupted."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        if self.idle:  # Otherwise `messages` closes the pipes.
            self.idle = False
            with self._process:
                pass


def crashed(folder: str, code: int | None, run: RunFolder) -> Message:
    how = f"was killed by signal {-code}" if code and code < 0 else f"ended with exit code {code}"
    hint = " It may have run out of memory." if code == -9 else ""
    return Message(folder, "failed", f"Its process {how}.{hint} See {run.log.name} in its folder.")
