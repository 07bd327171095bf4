"""Runs units on a Ray cluster. Run folders travel as messages, so no file system is shared."""

import contextlib
import dataclasses
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import trimtab
from trimtab import ray_client
from trimtab.errors import UsageError
from trimtab.gpus import share_variables
from trimtab.limits import CORES_VARIABLE
from trimtab.runs import replacement
from trimtab.runs.folder import RunFolder
from trimtab.studies import transfer
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order, UnitProcess
from trimtab.studies.units import ENDS, Message, Unit

_POLL_SECONDS = 1
_idle: list[UnitProcess] = []  # Kept on a node, since Ray reuses its worker for a search's tasks.


class RayRunner:
    def __init__(
        self, root: Path, address: str, jobs: int | None, cpus: int | None, gpus: float | None
    ):
        self._root, self._address, self._jobs = root, address, jobs
        self._request = {"CPU": cpus or 1, "GPU": gpus or 0}
        self.on_gpu = bool(gpus)
        self._tasks: dict[int, Any] = {}
        self._running: set[int] = set()  # The slots whose tasks have a node.
        self._stopping = threading.Event()
        self._exit = contextlib.ExitStack()

    def open(self, grouped: bool) -> int:
        """The number of units that the cluster has room for."""
        self._ray = ray = self._exit.enter_context(ray_client.joined(self._address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        wanted = {name: amount for name, amount in self._request.items() if amount}
        room = sum(
            min(int(node.get(name, 0) / amount) for name, amount in wanted.items())
            for node in nodes
        )
        if not room and not self._jobs:
            raise UsageError(
                f"No node of the cluster has {self._request['CPU']} CPU(s) and "
                f"{self._request['GPU']:g} GPU(s). If it grows on demand, set jobs."
            )
        self._remote = ray.remote(
            num_cpus=self._request["CPU"], num_gpus=self._request["GPU"], max_retries=0
        )(_train_on_node)
        self._last_busy = time.monotonic()
        return self._jobs or room

    def run(self, unit: Unit, slot: int) -> Iterator[Message]:
        """Retry here: Ray's own retries would start from the first checkpoint, not the latest."""
        errors, left = self._ray.exceptions, {job.folder: job for job in unit.jobs}
        for retries_left in range(ray_client.RETRIES, -1, -1):
            folders = {folder: self._start_from(job) for folder, job in left.items()}
            remaining = dataclasses.replace(unit, jobs=tuple(left.values()))
            task = self._remote.remote(remaining, folders, self._request, trimtab.__version__)
            self._tasks[slot] = task
            del folders
            if self._stopping.is_set():  # `stop` may have come before this task did.
                self._ray.cancel(task)
            try:
                if not self._finds_node(
                    task, ray_client.node_timeout(config := unit.jobs[0].config)
                ):
                    self._ray.cancel(task)
                    cause = ray_client.waited_too_long(config)
                    yield from (Message(folder, "failed", cause) for folder in left)
                    return
                self._running.add(slot)
                for reference in task:
                    message = self._ray.get(reference)
                    if message.kind == "warning":  # It names the first run, which may have ended.
                        yield message
                        continue
                    job, folder = left[message.folder], RunFolder(self._root / message.folder)
                    if message.kind == "files":
                        transfer.apply(message.content, folder, staged=job.overwrite)
                        continue
                    if job.overwrite and message.kind == "works":
                        with folder.locked():
                            replacement.commit(folder)
                        left[job.folder] = dataclasses.replace(job, overwrite=False)
                    if message.kind in ENDS:
                        replacement.settle(folder)
                        del left[message.folder]
                    yield message
                return
            except errors.RayError as error:
                if self._stopping.is_set() or not left:
                    yield from (Message(folder, "interrupted") for folder in left)
                    return
                raised = isinstance(error, errors.RayTaskError)
                cause = str(error.cause if raised else error).strip().partition("\n")[0]
                if raised or not retries_left:
                    yield from (Message(folder, "failed", f"On Ray: {cause}") for folder in left)
                    return
                yield from (Message(folder, "retried", cause) for folder in left)
            finally:
                if slot in self._running:
                    self._running.remove(slot)
                    self._last_busy = time.monotonic()

    def _finds_node(self, task: Any, timeout: float) -> bool:
        """Whether the task gets a node in time. Waiting behind the study's own runs does not count.

        Once a task has timed out, later tasks get only a moment, or a large study would wait days.
        """
        while not self._ray.wait([task], timeout=_POLL_SECONDS)[0]:
            if self._running:
                self._last_busy = time.monotonic()
            elif time.monotonic() - self._last_busy > timeout:
                return False
        return True

    def _start_from(self, job: Job) -> transfer.Update:
        with replacement.claimed(folder := RunFolder(self._root / job.folder)):
            return transfer.whole(folder.path, only_log=job.overwrite)

    def stop(self) -> None:
        self._stopping.set()
        for task in list(self._tasks.values()):
            self._ray.cancel(task)

    def close(self) -> None:
        self._exit.close()


def task_variables(request: Mapping[str, float]) -> dict[str, str]:
    """Ray counts CPUs and GPUs and enforces nothing, so XLA and Trimtab are told their share."""
    cores = dict.fromkeys(("PJRT_NPROC", CORES_VARIABLE), str(request["CPU"]))
    return cores | (share_variables(request["GPU"]) if request["GPU"] else {"JAX_PLATFORMS": "cpu"})


def _train_on_node(
    unit: Unit, folders: Mapping[str, transfer.Update], request: Mapping[str, float], version: str
) -> Iterator[Message]:
    ray_client.check_version(version)
    with tempfile.TemporaryDirectory(prefix="trimtab-") as root:
        for folder, update in folders.items():
            transfer.apply(update, RunFolder(Path(root, folder)))
        order = Order(unit, Path(root), send_files=True)
        process = _idle.pop() if _idle else None
        if not (process and process.accepts(order)):
            process = UnitProcess(order, task_variables(request))
        try:
            yield from process.messages()
        finally:
            _idle.append(process) if process.idle else process.kill()
