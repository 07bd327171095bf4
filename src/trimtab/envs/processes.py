"""Workers that are processes of this machine."""

import contextlib
import multiprocessing
import os
import sys
import time
import types
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from trimtab import signals
from trimtab.envs import serving
from trimtab.envs.serving import Reply, Request, Served
from trimtab.errors import EnvError
from trimtab.orphans import exit_with_parent

_SHARED_BYTES, _SIZE_BYTES = 2**20, 4  # Every pickled reply is longer than a size.


class WorkerDied(EnvError):
    pass


class Processes:
    def __init__(self, name: str, timeout: float, needs_script: bool):
        """Spawning runs the user's script again, which `needs_script=False` prevents."""
        self._name, self._timeout, self._needs_script = name, timeout, needs_script
        self._started = False
        self._pipes: dict[int, Connection] = {}
        self._processes: dict[int, Any] = {}
        self._shared: dict[int, Any] = {}

    def start(self, recipes: Sequence[bytes]) -> dict[int, Reply]:
        return serving.unpickled(self.launch(dict(enumerate(recipes))))

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        pickles = {worker: serving.as_bytes(request) for worker, request in requests.items()}
        return serving.unpickled(self.exchange(pickles))

    def launch(self, recipes: Mapping[int, bytes]) -> dict[int, bytes]:
        """`start`, for workers with any numbers, and with the replies left pickled."""
        context = multiprocessing.get_context("spawn")
        script = contextlib.nullcontext if self._needs_script else _script_hidden
        for worker, recipe in recipes.items():
            ours, theirs = context.Pipe()
            self._shared[worker] = shared = context.RawArray("B", _SHARED_BYTES)
            process = context.Process(target=_serve, args=(theirs, shared, recipe, self._name))
            with script(), signals.blocked():
                process.start()
            theirs.close()
            self._pipes[worker], self._processes[worker] = ours, process
        timeout = max(self._timeout, serving.START_SECONDS)
        replies = {worker: self._receive(worker, timeout) for worker in recipes}
        self._started = True
        return replies

    def exchange(self, requests: Mapping[int, bytes], steps: int = 1) -> dict[int, bytes]:
        """`ask`, in pickles. A request may take as long as `steps` steps."""
        for worker, request in requests.items():
            try:
                self._pipes[worker].send_bytes(request)
            except OSError:
                raise self._died(worker) from None
        return {worker: self._receive(worker, steps * self._timeout) for worker in requests}

    def _receive(self, worker: int, timeout: float) -> bytes:
        try:
            if self._pipes[worker].poll(timeout):
                return _take(self._pipes[worker], self._shared[worker])
        except (EOFError, OSError):
            raise self._died(worker) from None
        self._processes[worker].kill()
        raise serving.silent(worker, self._name, timeout)

    def _died(self, worker: int) -> WorkerDied:
        process = self._processes[worker]
        process.join(1)
        hint = " A script that starts workers needs `if __name__ == '__main__':`."
        return WorkerDied(
            f"Worker {worker} of {self._name} died with exit code {process.exitcode}."
            + (hint if self._needs_script and not self._started else "")
        )

    def close(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()
        deadline = time.monotonic() + serving.CLOSE_SECONDS
        for process in self._processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


@contextlib.contextmanager
def _script_hidden() -> Iterator[None]:
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _tune_process() -> None:
    # A batch process that wakes does not take the core from the parent, which has yet to send the
    # other workers their requests. Only Linux has the policy.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Once it has freed a block this large, glibc stops returning smaller ones to the system. Each
    # step's images would otherwise be copied into fresh pages, at a fault for every page.
    bytes(2**24)


def _give(pipe: Connection, shared: Any, reply: bytes) -> None:
    """A pipe is slow for images, so it carries only the size of a reply that fits in `shared`."""
    if len(reply) <= len(shared):
        memoryview(shared).cast("B")[: len(reply)] = reply
        reply = len(reply).to_bytes(_SIZE_BYTES)
    pipe.send_bytes(reply)


def _take(pipe: Connection, shared: Any) -> bytes:
    sent = pipe.recv_bytes()
    return bytes(memoryview(shared)[: int.from_bytes(sent)]) if len(sent) == _SIZE_BYTES else sent


def _serve(pipe: Connection, shared: Any, recipe: bytes, name: str) -> None:
    signals.ignore()
    exit_with_parent(grace=1)  # An environment that does not hang gets to close.
    _tune_process()
    with contextlib.closing(Served(name)) as served, contextlib.suppress(EOFError, OSError):
        _give(pipe, shared, served.start(recipe))
        while True:  # Until the parent closes the pipe.
            _give(pipe, shared, served.answer(pipe.recv_bytes()))
