"""Environments, shared out among worker processes."""

import contextlib
import dataclasses
import itertools
import multiprocessing
import pickle
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from trimtab import signals
from trimtab.envs import atari
from trimtab.envs.batch import Envs, Outcome, Traits
from trimtab.envs.cautions import Watched
from trimtab.envs.goals import Answer, Question
from trimtab.envs.source import Source
from trimtab.errors import EnvError, Unusable, UsageError
from trimtab.orphans import exit_with_parent
from trimtab.types import Observations

_START_SECONDS = 120  # The least time allowed for imports and for building the environments.
_CLOSE_SECONDS = 5


class WorkerEnvs:
    def __init__(self, source: Source, openers: Sequence[Callable[[], Envs]], timeout: float):
        """Each worker calls one of `openers` for its share of the environments."""
        self._name, self._timeout = source.name, timeout
        self._cautions: set[str] = set()
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        recipes = [_pickled(opener, source.name) for opener in openers]
        context = multiprocessing.get_context("spawn")
        try:
            for recipe in recipes:
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, recipe, source.name))
                with _script_hidden(source), signals.blocked():
                    process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            answers = self._answers(range(len(recipes)), max(timeout, _START_SECONDS))
        except BaseException:
            self.close()
            raise
        ends = [0, *itertools.accumulate(traits.size for traits in answers.values())]
        self._shares = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.traits: Traits = dataclasses.replace(
            answers[0], size=ends[-1], objects=frozenset(), cautions=self._cautions
        )

    def _ask(self, requests: Mapping[int, tuple[Any, ...] | bytes]) -> dict[int, Any]:
        for worker, request in requests.items():
            try:
                pickled = request if isinstance(request, bytes) else pickle.dumps(request)
                self._pipes[worker].send_bytes(pickled)
            except OSError:
                raise self._died(worker) from None
        return self._answers(requests, self._timeout)

    def _answers(self, workers: Iterable[int], timeout: float) -> dict[int, Any]:
        """All are read before one's error is raised, since a callback may catch that and go on."""
        replies = {worker: self._receive(worker, timeout) for worker in workers}
        for error, _ in replies.values():
            if error:
                raise error
        return {worker: answer for worker, (_, answer) in replies.items()}

    def _receive(self, worker: int, timeout: float) -> Any:
        try:
            answered = self._pipes[worker].poll(timeout)
            error, answer, cautions = self._pipes[worker].recv() if answered else (None, None, ())
        except (EOFError, OSError):
            raise self._died(worker) from None
        if not answered:
            self._processes[worker].kill()
            raise EnvError(
                f"Worker {worker} of {self._name} gave no answer in {timeout:g} s. "
                "If the environment is that slow, raise worker_timeout."
            )
        self._cautions.update(cautions)
        return error, answer

    def _died(self, worker: int) -> EnvError:
        process = self._processes[worker]
        process.join(1)
        hint = (
            ""
            if hasattr(self, "traits")
            else " A script that starts workers needs `if __name__ == '__main__':`."
        )
        return EnvError(
            f"Worker {worker} of {self._name} died with exit code {process.exitcode}.{hint}"
        )

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        requests = {}
        for worker, share in enumerate(self._shares):
            if own := {
                i - share.start: seed for i, seed in seeds.items() if share.start <= i < share.stop
            }:
                requests[worker] = ("reset", own)
        answers = self._ask(requests)
        return {
            self._shares[w].start + i: one
            for w, found in answers.items()
            for i, one in found.items()
        }

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        requests = {
            w: ("step", actions[share], active[share]) for w, share in enumerate(self._shares)
        }
        outcomes = list(self._ask(requests).values())
        observations, rewards, terminated, truncated, valid, infos, task_rewards, _ = zip(
            *outcomes, strict=True
        )
        return Outcome(
            {name: np.concatenate([one[name] for one in observations]) for name in observations[0]},
            np.concatenate(rewards),
            np.concatenate(terminated),
            np.concatenate(truncated),
            np.concatenate(valid),
            [info for share in infos for info in share],
            np.concatenate(task_rewards),
            [info for share in outcomes for info in share.whole_infos or share.infos],
        )

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        request = _pickled(("call", name, args, kwargs), f"An argument for {name}")
        answers = self._ask(dict.fromkeys(range(len(self._pipes)), request))
        return [result for share in answers.values() for result in share]

    def judge(self, index: int, question: Question) -> Answer:
        worker = next(w for w, share in enumerate(self._shares) if index < share.stop)
        return self._ask({worker: ("judge", index - self._shares[worker].start, question)})[worker]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for process in self._processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


def _pickled(content: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(content)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"{what} cannot be sent to worker processes: {error}") from error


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
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, OSError):
        envs: Any = None

        def start() -> Traits:
            nonlocal envs
            envs = stack.enter_context(contextlib.closing(Watched(pickle.loads(recipe)(), None)))
            return envs.traits

        def serve(request: bytes) -> Any:
            method, *arguments = pickle.loads(request)
            return getattr(envs, method)(*arguments)

        def reply(work: Callable[..., Any], *arguments: Any) -> bytes:
            try:
                return pickle.dumps((None, work(*arguments), envs.traits.cautions))
            except (Unusable, UsageError, EnvError) as error:
                return pickle.dumps((error, None, ()))
            except (Exception, SystemExit):
                cause = f"A worker of {name} raised an error:\n\n{traceback.format_exc()}"
                return pickle.dumps((EnvError(cause), None, ()))

        pipe.send_bytes(reply(start))
        while True:  # Until the parent closes the pipe.
            pipe.send_bytes(reply(serve, pipe.recv_bytes()))
