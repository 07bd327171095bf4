"""Workers on a Ray cluster. Those of a lost node are replaced on another.

A call to a Ray actor costs ten times as much as a message through a pipe. So the workers of a node
are child processes of one actor, their host, and a step makes one call for each node.
"""

import contextlib
import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import trimtab
from trimtab.config.common import Config
from trimtab.envs import serving
from trimtab.envs.journal import Journal
from trimtab.envs.processes import Processes, WorkerDied
from trimtab.envs.serving import Reply, Request
from trimtab.errors import EnvError, UsageError
from trimtab.ray_client import RETRIES, check_version, node_timeout, waited_too_long

_HEALTH_CHECK_SECONDS = 90  # Ray may take so long to notice that a node has gone silent.


class Cluster(NamedTuple):
    ray: Any
    nodes: Sequence[str]  # Where each worker's CPU is. Evaluation takes turns on the same CPUs.
    replaced: Callable[[dict[str, int]], None]  # Called after a lost worker has been replaced.


class Host:
    """The actor. It takes and returns pickles, by worker, and raises only if a worker dies."""

    def __init__(self, name: str, timeout: float):
        self._processes = Processes(name, timeout, needs_script=False)

    def start(self, recipes: Mapping[int, bytes], version: str) -> dict[int, bytes]:
        def work() -> dict[int, bytes]:
            check_version(version)
            return self._processes.launch(recipes)

        return self._replies(work, recipes)

    def ask(self, requests: Mapping[int, bytes], steps: int) -> dict[int, bytes]:
        return self._replies(lambda: self._processes.exchange(requests, steps), requests)

    def _replies(
        self, work: Callable[[], dict[int, bytes]], asked: Mapping[int, bytes]
    ) -> dict[int, bytes]:
        try:
            return work()
        except WorkerDied:
            raise
        except (UsageError, EnvError) as error:
            return dict.fromkeys(asked, pickle.dumps(Reply(error)))

    def close(self) -> None:
        self._processes.close()


class RayWorkers:
    def __init__(self, cluster: Cluster, name: str, config: Config):
        self._cluster, self._ray, self._name, self._config = cluster, cluster.ray, name, config
        # The CPUs are reserved already, but Ray places an actor that asks for nothing at random.
        self._class = self._ray.remote(num_cpus=0, memory=1, enable_task_events=False)(Host)
        self._hosts: dict[str, Any] = {}  # By the node on which each was first started.
        self._journals: dict[int, Journal] = {}

    def start(self, recipes: Sequence[bytes]) -> dict[int, Reply]:
        self._recipes = self._by_node(dict(enumerate(recipes)))
        launched = [self._launch(node) for node in self._recipes]
        replies: dict[int, Reply] = {}
        for pending in launched:
            try:
                replies |= self._started(pending)
            except self._ray.exceptions.RayError as error:
                raise self._failed(error) from error
        for worker, reply in replies.items():
            if traits := reply.answer:
                self._journals[worker] = Journal(traits.size, traits.may_replay(self._config))
        return dict(sorted(replies.items()))

    def _by_node(self, messages: Mapping[int, Any]) -> dict[str, dict[int, Any]]:
        nodes = self._cluster.nodes
        grouped: dict[str, dict[int, Any]] = {}
        for worker, message in messages.items():
            grouped.setdefault(nodes[worker % len(nodes)], {})[worker] = message
        return grouped

    def _launch(self, node: str) -> Any:
        """If the node is gone, Ray picks another, whether or not that has CPUs to spare."""
        there = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=True)
        placed = self._class.options(scheduling_strategy=there)
        self._hosts[node] = host = placed.remote(self._name, self._config.worker_timeout)
        return host.start.remote(self._recipes[node], trimtab.__version__)

    def _started(self, pending: Any) -> dict[int, Reply]:
        timeout = node_timeout(self._config) + serving.START_SECONDS
        try:
            return serving.unpickled(self._ray.get(pending, timeout=timeout))
        except self._ray.exceptions.GetTimeoutError:
            raise EnvError(waited_too_long(self._config)) from None

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        grouped = self._by_node(requests)
        sent = {node: self._send(node, own) for node, own in grouped.items()}
        replies: dict[int, Reply] = {}
        for node, own in grouped.items():
            replies |= self._replies(node, own, sent[node])
        return {
            worker: self._noted(worker, one, replies[worker]) for worker, one in requests.items()
        }

    def _noted(self, worker: int, request: Request, reply: Reply) -> Reply:
        if reply.error:
            return reply
        return reply._replace(answer=self._journals[worker].noted(request, reply.answer))

    def _send(self, node: str, requests: Mapping[int, Request], steps: int = 1) -> Any:
        pickles = {
            worker: serving.as_bytes(self._journals[worker].to_send(request))
            for worker, request in requests.items()
        }
        return self._hosts[node].ask.remote(pickles, steps)

    def _receive(self, node: str, pending: Any, steps: int = 1) -> dict[int, Reply]:
        timeout = steps * self._config.worker_timeout + _HEALTH_CHECK_SECONDS
        try:
            return serving.unpickled(self._ray.get(pending, timeout=timeout))
        except self._ray.exceptions.GetTimeoutError:
            raise serving.silent(min(self._recipes[node]), self._name, timeout) from None

    def _replies(
        self, node: str, requests: Mapping[int, Request], pending: Any
    ) -> dict[int, Reply]:
        for attempt in range(1 + RETRIES):
            try:
                if attempt:
                    self._replace(node)
                    pending = self._send(node, requests)
                return self._receive(node, pending)
            except self._ray.exceptions.RayError as error:
                cause = error
        raise self._failed(cause) from cause

    def _replace(self, node: str) -> None:
        self._ray.kill(self._hosts[node])
        for worker, reply in self._started(self._launch(node)).items():
            if reply.error:
                raise reply.error
            episodes = self._journals[worker].restore(functools.partial(self._answer, node, worker))
            self._cluster.replaced({"worker": worker} | episodes)

    def _answer(self, node: str, worker: int, request: Request, steps: int) -> Any:
        reply = self._receive(node, self._send(node, {worker: request}, steps), steps)[worker]
        if reply.error:
            raise reply.error
        return reply.answer

    def _failed(self, error: Exception) -> EnvError:
        cause = str(error).strip().rpartition("\n")[2]
        return EnvError(f"The workers of {self._name} failed on Ray: {cause}")

    def close(self) -> None:
        closing = [host.close.remote() for host in self._hosts.values()]
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(closing, timeout=serving.CLOSE_SECONDS)
        for host in self._hosts.values():
            self._ray.kill(host)
