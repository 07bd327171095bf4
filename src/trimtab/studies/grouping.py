"""A group of seeds: a process for each one's loop and environments, and this one for `vmap`."""

import multiprocessing
import os
import signal
import threading
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any

from trimtab.errors import TrimtabError
from trimtab.orphans import exit_with_parent
from trimtab.runs.folder import RunFolder
from trimtab.studies import worker
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order, crashed
from trimtab.studies.units import ENDS, Message
from trimtab.training.supervision import Link


def serve(order: Order, tell: worker.Tell) -> None:
    from trimtab import backend
    from trimtab.training.group import Group

    seeds = order.unit.seed_group
    assert seeds
    backend.use_compilation_cache()
    group, device = Group(len(seeds)), backend.device_name()
    os.environ["JAX_PLATFORMS"] = "cpu"  # For the seeds' processes. This one has its device.
    context = multiprocessing.get_context("spawn")
    pipes: dict[int, Connection] = {}
    members: dict[int, tuple[Job, Any]] = {}
    for job in order.unit.jobs:
        lane = seeds.index(job.seed)
        pipes[lane], theirs = context.Pipe()
        process = context.Process(target=_member, args=(job, order, theirs, device))
        process.start()
        theirs.close()
        members[lane] = job, process

    def pass_on(*_: object) -> None:
        for _job, process in members.values():
            process.terminate()

    # The seeds need this process until they have saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, pass_on)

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
