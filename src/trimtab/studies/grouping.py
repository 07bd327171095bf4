"""A group of seeds: a process for each one's loop and environments, and this one for `vmap`."""

import dataclasses
import multiprocessing
import os
import signal
import threading
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any

from trimtab import signals
from trimtab.errors import TrimtabError
from trimtab.orphans import exit_with_parent
from trimtab.runs.folder import RunFolder
from trimtab.studies import worker
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order, crashed
from trimtab.studies.units import ENDS, Message, Unit
from trimtab.training.supervision import Link


def serve(order: Order, tell: worker.Tell) -> None:
    from trimtab import backend, compilation_cache

    device = backend.device_name()
    os.environ["JAX_PLATFORMS"] = "cpu"  # For the seeds' processes. This one has its device.
    stopped = threading.Event()
    with compilation_cache.in_use():
        for unit in _within_memory(order.unit):
            if stopped.is_set():
                for job in unit.jobs:
                    tell(Message(job.folder, "interrupted"))
            else:
                _serve_group(dataclasses.replace(order, unit=unit), tell, device, stopped)


def _within_memory(unit: Unit) -> list[Unit]:
    from trimtab.envs.source import import_user_module, resolve
    from trimtab.training.footprint import seeds_that_fit

    if not unit.may_split:
        return [unit]
    first = unit.jobs[0]
    try:
        for module in first.modules:
            import_user_module(module)
        source = resolve(first.env, first.options.get("env_kwargs"))
        width = seeds_that_fit(first.config, source, first.steps)
    except Exception:
        return [unit]  # Each seed meets the same error, and reports it.
    parts = (unit.jobs[start : start + width] for start in range(0, len(unit.jobs), width))
    return [Unit(jobs, tuple(job.seed for job in jobs)) for jobs in parts]


def _serve_group(order: Order, tell: worker.Tell, device: str, stopped: threading.Event) -> None:
    from trimtab.training.group import Group

    seeds = order.unit.seed_group
    assert seeds
    group = Group(len(seeds))
    context = multiprocessing.get_context("spawn")
    pipes: dict[int, Connection] = {}
    members: dict[int, tuple[Job, Any]] = {}

    def pass_on(*_: object) -> None:
        stopped.set()
        for _job, process in members.values():
            process.terminate()

    # The seeds need this process until they have saved.
    signals.ignore()
    signal.signal(signal.SIGTERM, pass_on)
    for job in order.unit.jobs:
        lane = seeds.index(job.seed)
        pipes[lane], theirs = context.Pipe()
        process = context.Process(target=_member, args=(job, order, theirs, device))
        with signals.blocked():
            process.start()
        theirs.close()
        members[lane] = job, process
    if stopped.is_set():
        pass_on()

    def attend(lane: int) -> None:
        job, process = members[lane]
        try:
            name, *arguments = pipes[lane].recv()
        except (EOFError, OSError):
            process.join()
            name = "tell"
            arguments = [crashed(job.folder, process.exitcode, RunFolder(order.root / job.folder))]
        if name == "tell":
            tell(arguments[0])
            if arguments[0].kind in ENDS:
                del pipes[lane]
                group.leave(lane)
        elif (answer := getattr(group, name)(lane, *arguments)) is not None:
            _send(pipes[lane], answer)

    try:
        while pipes:
            ready = wait(list(pipes.values()))
            for lane in [lane for lane, pipe in pipes.items() if pipe in ready]:
                attend(lane)
            for lane, answer in group.answer(list(pipes)).items():
                _send(pipes[lane], answer)
    except Exception as error:
        if not isinstance(error, TrimtabError):
            traceback.print_exc()
        for lane in pipes:
            job, process = members[lane]
            process.kill()
            tell(Message(job.folder, "failed", f"Its group failed: {error}"))
    for _job, process in members.values():
        process.join()


def _send(pipe: Connection, answer: Any) -> None:
    try:
        pipe.send(answer)
    except OSError:
        return  # The seed's process has died, and the next read says so.


def _member(job: Job, order: Order, pipe: Connection, device: str) -> None:
    assert order.unit.seed_group
    exit_with_parent()
    lock = threading.Lock()  # With chunks, the loop and the learner's thread both send.

    def send(request: tuple[Any, ...]) -> None:
        with lock:
            pipe.send(request)

    link = Link(order.unit.seed_group, device, send, pipe.recv)
    worker.train(job, order, lambda message: send(("tell", message)), link)
