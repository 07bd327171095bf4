"""Ordinary environments, shared out among worker processes."""

import contextlib
import dataclasses
import multiprocessing
import pickle
import sys
import time
import traceback
import types
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from trimtab import signals
from trimtab.config.common import Config
from trimtab.envs import atari
from trimtab.envs.batch import Outcome, Traits
from trimtab.envs.cautions import Watched
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import EnvError, UsageError
from trimtab.orphans import exit_with_parent
from trimtab.spaces import Unusable
from trimtab.types import Observations

_START_SECONDS = 120  # The least time allowed for imports and for building the environments.
_CLOSE_SECONDS = 5


class WorkerEnvs:
    def __init__(self, source: Source, config: Config, size: int):
        self._name, self._timeout = source.name, config.worker_timeout
        shares = np.array_split(np.arange(size), min(size, config.num_workers))
        self._shares = [slice(int(share[0]), int(share[-1]) + 1) for share in shares]
        self._cautions: set[str] = set()
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        try:
            recipe = cloudpickle.dumps((source, config))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"{source.name} cannot be sent to worker processes: {error}"
            ) from error
        context = multiprocessing.get_context("spawn")
        try:
            for share in shares:
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, recipe, len(share)))
                with _script_hidden(source), signals.blocked():
                    process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            timeout = max(self._timeout, _START_SECONDS)
            traits: list[Traits] = [self._receive(worker, timeout) for worker in range(len(shares))]
        except BaseException:
            self.close()
            raise
        self.traits = dataclasses.replace(
            traits[0], size=size, objects=frozenset(), cautions=self._cautions
        )

    def _ask(self, requests: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        for worker, request in requests.items():
            try:
                self._pipes[worker].send(request)
            except OSError:
                raise self._died(worker) from None
        return {worker: self._receive(worker, self._timeout) for worker in requests}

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
        if error:
            raise error
        self._cautions.update(cautions)
        return answer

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
        observations, rewards, terminated, truncated, valid, infos, task_rewards = zip(
            *self._ask(requests).values(), strict=True
        )
        return Outcome(
            {name: np.concatenate([one[name] for one in observations]) for name in observations[0]},
            np.concatenate(rewards),
            np.concatenate(terminated),
            np.concatenate(truncated),
            np.concatenate(valid),
            [info for share in infos for info in share],
            np.concatenate(task_rewards),
        )

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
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


def _serve(pipe: Connection, recipe: bytes, size: int) -> None:
    signals.ignore()
    exit_with_parent(grace=1)  # An environment that does not hang gets to close.
    envs, name = None, "the environment"
    try:
        source, config = pickle.loads(recipe)
        name, first = source.name, make_one(source, config)
        if is_vector(first):
            first.close()
            raise UsageError(
                f"{name} is a vector environment, which steps itself: leave num_workers at 0."
            )
        envs = Watched(LocalEnvs(source, config, size, first), None)
        answer: Any = envs.traits
        while _send(pipe, None, answer, envs.traits.cautions) and (request := _next_request(pipe)):
            answer = getattr(envs, request[0])(*request[1:])
    except (Unusable, UsageError, EnvError) as error:
        _send(pipe, error, None)
    except (Exception, SystemExit):
        _send(
            pipe, EnvError(f"A worker of {name} raised an error:\n\n{traceback.format_exc()}"), None
        )
    finally:
        if envs:
            envs.close()


def _send(pipe: Connection, error: Exception | None, answer: Any, cautions: Any = ()) -> bool:
    try:
        pipe.send((error, answer, cautions))
    except OSError:
        return False
    return True


def _next_request(pipe: Connection) -> tuple[Any, ...] | None:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return None
