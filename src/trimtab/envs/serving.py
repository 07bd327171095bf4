"""A worker's side: it builds its share of the environments, and answers requests about them."""

import pickle
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cloudpickle

from trimtab.envs.batch import Traits
from trimtab.envs.cautions import Watched
from trimtab.envs.restoring import replay_episodes
from trimtab.errors import EnvError, Unusable, UsageError

START_SECONDS = 120  # The least time allowed for imports and for building the environments.
CLOSE_SECONDS = 5
Request = tuple[Any, ...] | bytes  # An `Envs` method's name and arguments, perhaps pickled.


class Reply(NamedTuple):
    error: Exception | None
    answer: Any = None
    cautions: Any = ()


def pickled(content: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(content)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"{what} cannot be sent to worker processes: {error}") from error


def as_bytes(request: Request) -> bytes:
    return request if isinstance(request, bytes) else pickle.dumps(request)


def unpickled(replies: Mapping[int, bytes]) -> dict[int, Reply]:
    return {worker: pickle.loads(reply) for worker, reply in replies.items()}


def silent(worker: int, name: str, timeout: float) -> EnvError:
    return EnvError(
        f"Worker {worker} of {name} gave no answer in {timeout:g} s. "
        "If the environment is that slow, raise worker_timeout."
    )


class Served:
    """Each method but `close` returns a pickled `Reply`."""

    def __init__(self, name: str):
        self._name = name
        self._envs: Any = None

    def start(self, recipe: bytes) -> bytes:
        def work() -> Traits:
            self._envs = Watched(pickle.loads(recipe)(), None)
            return self._envs.traits

        return self._reply(work)

    def answer(self, request: bytes) -> bytes:
        def work() -> Any:
            method, *arguments = pickle.loads(request)
            if method == "replay":
                return replay_episodes(self._envs, *arguments)
            return getattr(self._envs, method)(*arguments)

        return self._reply(work)

    def _reply(self, work: Callable[[], Any]) -> bytes:
        try:
            return pickle.dumps(Reply(None, work(), self._envs.traits.cautions))
        except (Unusable, UsageError, EnvError) as error:
            return pickle.dumps(Reply(error))
        except (Exception, SystemExit):
            cause = f"A worker of {self._name} raised an error:\n\n{traceback.format_exc()}"
            return pickle.dumps(Reply(EnvError(cause)))

    def close(self) -> None:
        if self._envs:
            self._envs.close()
