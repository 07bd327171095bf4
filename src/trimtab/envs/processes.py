"""Workers that are processes of this machine."""

import contextlib
import multiprocessing
import sys
import time
import types
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from trimtab import signals
from trimtab.envs import atari, serving
from trimtab.envs.serving import Reply, Request, Served
from trimtab.envs.source import Source
from trimtab.errors import EnvError
from trimtab.orphans import exit_with_parent


class Processes:
    def __init__(self, source: Source, timeout: float):
        self._source, self._timeout, self._started = source, timeout, False
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []

    def start(self, recipes: Sequence[bytes]) -> dict[int, Reply]:
        context = multiprocessing.get_context("spawn")
        for recipe in recipes:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, recipe, self._source.name))
            with _script_hidden(self._source), signals.blocked():
                process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        timeout = max(self._timeout, serving.START_SECONDS)
        replies = {worker: self._receive(worker, timeout) for worker in range(len(recipes))}
        self._started = True
        return replies

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        for worker, request in requests.items():
            try:
                self._pipes[worker].send_bytes(serving.as_bytes(request))
            except OSError:
                raise self._died(worker) from None
        return {worker: self._receive(worker, self._timeout) for worker in requests}

    def _receive(self, worker: int, timeout: float) -> Reply:
        try:
            if self._pipes[worker].poll(timeout):
                return self._pipes[worker].recv()
        except (EOFError, OSError):
            raise self._died(worker) from None
        self._processes[worker].kill()
        raise serving.silent(worker, self._source.name, timeout)

    def _died(self, worker: int) -> EnvError:
        process = self._processes[worker]
        process.join(1)
        hint = " A script that starts workers needs `if __name__ == '__main__':`."
        return EnvError(
            f"Worker {worker} of {self._source.name} died with exit code {process.exitcode}."
            + ("" if self._started else hint)
        )

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + serving.CLOSE_SECONDS
        for process in self._processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


@contextlib.contextmanager
def _script_hidden(source: Source) -> Iterator[None]:
    """A spawned process runs the user's script again. ALE's games need nothing from it, and their
    presets start workers unasked, in scripts that have no `__main__` guard."""
    script = sys.modules["__main__"]
    if atari.is_game(source.spec):
        sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _serve(pipe: Connection, recipe: bytes, name: str) -> None:
    signals.ignore()
    exit_with_parent(grace=1)  # An environment that does not hang gets to close.
    with contextlib.closing(Served(name)) as served, contextlib.suppress(EOFError, OSError):
        pipe.send_bytes(served.start(recipe))
        while True:  # Until the parent closes the pipe.
            pipe.send_bytes(served.answer(pipe.recv_bytes()))
