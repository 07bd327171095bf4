"""Workers that are actors of a Ray cluster. One that is lost is replaced on another node."""

import contextlib
import functools
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import trimtab
from trimtab.config.common import Config
from trimtab.envs import serving
from trimtab.envs.journal import Journal
from trimtab.envs.serving import Reply, Request, Served
from trimtab.errors import EnvError
from trimtab.ray_client import RETRIES, node_timeout, waited_too_long

_HEALTH_CHECK_SECONDS = 90  # Ray may take so long to notice that a node has gone silent.


class Cluster(NamedTuple):
    ray: Any
    replaced: Callable[[dict[str, int]], None]  # Called after a lost worker has been replaced.
    reserves: bool = True  # Evaluation takes turns with training, so it needs no CPUs of its own.


class RayWorkers:
    def __init__(self, cluster: Cluster, name: str, config: Config):
        self._cluster, self._ray, self._name, self._config = cluster, cluster.ray, name, config
        self._class = self._ray.remote(scheduling_strategy="SPREAD", enable_task_events=False)(
            Served
        )
        self._actors: dict[int, Any] = {}
        self._journals: dict[int, Journal] = {}

    def start(self, recipes: Sequence[bytes]) -> dict[int, Reply]:
        """Each worker reserves a CPU or, if there are too few, an equal share of one."""
        self._recipes, free = recipes, int(self._ray.available_resources().get("CPU", 0))
        crowd = math.ceil(len(recipes) / free) if free else 1
        cpus = math.floor(1_000 / crowd) / 1_000 if self._cluster.reserves else 0
        launched = [self._launch(worker, cpus) for worker in range(len(recipes))]
        replies = {}
        for worker, pending in enumerate(launched):
            try:
                replies[worker] = reply = self._started(pending)
            except self._ray.exceptions.RayError as error:
                raise self._failed(worker, error) from error
            if traits := reply.answer:
                self._journals[worker] = Journal(traits.size, traits.may_replay(self._config))
        return replies

    def _launch(self, worker: int, cpus: float) -> Any:
        self._actors[worker] = actor = self._class.options(num_cpus=cpus).remote(self._name)
        return actor.start.remote(self._recipes[worker], trimtab.__version__)

    def _started(self, pending: Any) -> Reply:
        try:
            return pickle.loads(self._ray.get(pending, timeout=node_timeout(self._config)))
        except self._ray.exceptions.GetTimeoutError:
            raise EnvError(waited_too_long(self._config)) from None

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        sent = {worker: self._send(worker, request) for worker, request in requests.items()}
        replies = {}
        for worker, request in requests.items():
            replies[worker] = reply = self._reply(worker, request, sent[worker])
            if not reply.error:
                answer = self._journals[worker].noted(request, reply.answer)
                replies[worker] = reply._replace(answer=answer)
        return replies

    def _send(self, worker: int, request: Request) -> Any:
        request = self._journals[worker].to_send(request)
        return self._actors[worker].answer.remote(serving.as_bytes(request))

    def _receive(self, worker: int, pending: Any, steps: int = 1) -> Reply:
        timeout = steps * self._config.worker_timeout + _HEALTH_CHECK_SECONDS
        try:
            return pickle.loads(self._ray.get(pending, timeout=timeout))
        except self._ray.exceptions.GetTimeoutError:
            raise serving.silent(worker, self._name, timeout) from None

    def _reply(self, worker: int, request: Request, pending: Any) -> Reply:
        for attempt in range(1 + RETRIES):
            try:
                if attempt:
                    self._replace(worker)
                    pending = self._send(worker, request)
                return self._receive(worker, pending)
            except self._ray.exceptions.RayError as error:
                cause = error
        raise self._failed(worker, cause) from cause

    def _replace(self, worker: int) -> None:
        """The new worker reserves no CPU, since the remaining nodes may have none to spare."""
        self._ray.kill(self._actors[worker])
        if error := self._started(self._launch(worker, 0)).error:
            raise error
        episodes = self._journals[worker].restore(functools.partial(self._answer, worker))
        self._cluster.replaced({"worker": worker} | episodes)

    def _answer(self, worker: int, request: Request, steps: int) -> Any:
        reply = self._receive(worker, self._send(worker, request), steps)
        if reply.error:
            raise reply.error
        return reply.answer

    def _failed(self, worker: int, error: Exception) -> EnvError:
        cause = str(error).strip().rpartition("\n")[2]
        return EnvError(f"Worker {worker} of {self._name} failed on Ray: {cause}")

    def close(self) -> None:
        closing = [actor.close.remote() for actor in self._actors.values()]
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(closing, timeout=serving.CLOSE_SECONDS)
        for actor in self._actors.values():
            self._ray.kill(actor)
