"""Runs units on a Ray cluster. Run folders travel as messages, so no file system is shared."""

import contextlib
import dataclasses
import ipaddress
import logging
import os
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import trimtab
from trimtab.errors import UsageError, import_extra
from trimtab.gpus import share_variables
from trimtab.limits import CORES_VARIABLE
from trimtab.runs import replacement
from trimtab.runs.folder import RunFolder
from trimtab.studies import transfer
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order, UnitProcess
from trimtab.studies.units import ENDS, Message, Unit

RETRIES = 3
_CONNECT_SECONDS = 10


class RayRunner:
    def __init__(
        self, root: Path, address: str, jobs: int | None, cpus: int | None, gpus: float | None
    ):
        self._root, self._address, self._jobs = root, address.strip(), jobs
        self._request = {"CPU": cpus or 1, "GPU": gpus or 0}
        self.on_gpu = bool(gpus)
        self._tasks: dict[int, Any] = {}
        self._stopping = threading.Event()
        self._exit = contextlib.ExitStack()

    def open(self, grouped: bool) -> int:
        """The number of units that the cluster has room for."""
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if self._address != "auto" and _reach(self._address).is_loopback:
            # Otherwise Ray finds this machine's address by routing a socket to 8.8.8.8.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        self._ray = ray = import_extra("ray", "ray")
        if not ray.is_initialized():
            try:
                ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
                raise UsageError(f"Cannot join Ray at {self._address}: {error}") from error
            self._exit.callback(ray.shutdown)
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
        return self._jobs or room

    def run(self, unit: Unit, slot: int) -> Iterator[Message]:
        """Ray's own retries would start from the first checkpoint sent, and not from the last."""
        errors, left = self._ray.exceptions, {job.folder: job for job in unit.jobs}
        for retries_left in range(RETRIES, -1, -1):
            folders = {folder: self._start_from(job) for folder, job in left.items()}
            remaining = dataclasses.replace(unit, jobs=tuple(left.values()))
            task = self._remote.remote(remaining, folders, self._request, trimtab.__version__)
            self._tasks[slot] = task
            del folders
            if self._stopping.is_set():  # `stop` may have come before this task did.
                self._ray.cancel(task)
            try:
                for reference in task:
                    message = self._ray.get(reference)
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

    def _start_from(self, job: Job) -> transfer.Update:
        with replacement.claimed(folder := RunFolder(self._root / job.folder)):
            return transfer.whole(folder.path, only_log=job.overwrite)

    def stop(self) -> None:
        self._stopping.set()
        for task in list(self._tasks.values()):
            self._ray.cancel(task)

    def close(self) -> None:
        self._exit.close()


def _reach(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """The head node's IP address. Ray itself would keep trying a wrong address for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "://" in address:
        raise UsageError(
            f"ray must be HOST:PORT of a running cluster's head node, or auto; got {address!r}."
        )
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
            return ipaddress.ip_address(connection.getpeername()[0])
    except OSError as error:
        raise UsageError(f"No Ray cluster answers at {address}: {error}.") from error


def task_variables(request: Mapping[str, float]) -> dict[str, str]:
    """Ray counts CPUs and GPUs and enforces nothing, so XLA and Trimtab are told their share."""
    cores = dict.fromkeys(("PJRT_NPROC", CORES_VARIABLE), str(request["CPU"]))
    return cores | (share_variables(request["GPU"]) if request["GPU"] else {"JAX_PLATFORMS": "cpu"})


def _train_on_node(
    unit: Unit, folders: Mapping[str, transfer.Update], request: Mapping[str, float], version: str
) -> Iterator[Message]:
    if version != trimtab.__version__:
        raise UsageError(f"A node has Trimtab {trimtab.__version__}, and the driver {version}.")
    with tempfile.TemporaryDirectory(prefix="trimtab-") as root:
        for folder, update in folders.items():
            transfer.apply(update, RunFolder(Path(root, folder)))
        process = UnitProcess(Order(unit, Path(root), send_files=True), task_variables(request))
        try:
            yield from process.messages()
        finally:
            process.kill()
