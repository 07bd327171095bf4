"""The process that trains a unit. It reads its order on standard input, and writes messages."""

import contextlib
import functools
import os
import pickle
import queue
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TextIO

from trimtab import signals
from trimtab.errors import TrimtabError, TrimtabWarning
from trimtab.orphans import exit_after
from trimtab.runs.folder import RunFolder
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order, read_order
from trimtab.studies.stopping import stopper
from trimtab.studies.transfer import Changes
from trimtab.studies.units import Message

Tell = Callable[[Message], None]


def main() -> None:
    # Private copies of stdin and stdout, which the user's code and its children cannot use.
    orders, messages = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    order = read_order(orders)
    if order.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, order.cores)  # Before NumPy and JAX count the cores.

    telling, show = threading.Lock(), warnings.showwarning
    more: queue.SimpleQueue[Order] = queue.SimpleQueue()

    def tell(message: Message) -> None:
        with telling:
            pickle.dump(message, messages)
            messages.flush()

    def warned(message: Any, category: type[Warning], *details: Any, **others: Any) -> None:
        show(message, category, *details, **others)
        if issubclass(category, TrimtabWarning):  # Nobody reads the log of a run that finished.
            tell(Message(order.unit.jobs[0].folder, "warning", str(message)))

    def read_until_the_leader_is_gone() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                more.put(read_order(orders))

    exit_after(read_until_the_leader_is_gone)  # An orphan would hold its run's lock.
    warnings.showwarning = warned
    with (
        contextlib.suppress(KeyboardInterrupt, SystemExit),
        signals.listening(patient=True) as listener,
    ):
        signals.unblock()
        _serve(order, tell, listener)
        while order.unit.lasting and not listener.signalled:
            listener.waiting_for = None
            _serve(order := more.get(), tell, listener)
    signals.ignore()


def _serve(order: Order, tell: Tell, listener: signals.Listener) -> None:
    first = order.unit.jobs[0]
    with contextlib.suppress(OSError), _log(RunFolder(order.root / first.folder)) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    run = functools.partial(train, order, tell, listener)
    if order.unit.seed_group:
        from trimtab.studies.grouping import serve

        serve(order.unit, listener, run)
    else:
        run(first, None)


def train(order: Order, tell: Tell, listener: signals.Listener, job: Job, lane: Any) -> None:
    folder = RunFolder(order.root / job.folder)
    changes = Changes(folder.path) if order.send_files else None

    def saved(works: bool) -> None:
        if changes:
            tell(Message(job.folder, "files", changes.collect()))
        if works:
            tell(Message(job.folder, "works"))

    def progressed(step: int, latest: str, seconds: float) -> None:
        tell(Message(job.folder, "progress", (step, latest, seconds)))

    with contextlib.ExitStack() as stack:
        log = sys.stderr
        try:
            tell(Message(job.folder, "started"))
            log = stack.enter_context(_log(folder))
            listener.check()
            from trimtab.training.assembly import Supervisor

            supervisor = Supervisor(job.labels, progressed, saved, log, lane, job.edition)
            _train_or_resume(job, folder, listener, supervisor, is_copy=order.send_files)
            stopped = job.thresholds and folder.read_record()["status"] == "stopped"
            end = Message(job.folder, "stopped" if stopped else "finished")
        except BaseException as error:
            if listener.signalled or isinstance(error, KeyboardInterrupt):
                end = Message(job.folder, "interrupted")
            else:
                traceback.print_exc(file=log)
                kind = "" if isinstance(error, TrimtabError) else f"{type(error).__name__}: "
                end = Message(job.folder, "failed", f"{kind}{error}")
        listener.waiting_for = "the run's last messages"
    sys.stdout.flush()
    saved(False)
    tell(end)


def _log(folder: RunFolder) -> TextIO:
    folder.path.mkdir(parents=True, exist_ok=True)
    return folder.log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")


def _train_or_resume(
    job: Job, folder: RunFolder, listener: signals.Listener, supervisor: Any, is_copy: bool
) -> None:
    """A folder copied to a node may lack run.json, if its first transfer was cut short."""
    from trimtab.envs.source import import_user_module
    from trimtab.training import launch
    from trimtab.training.assembly import Options

    for module in job.modules:
        import_user_module(module)
    given, whole = dict(job.options), folder.readable()
    init_from = given.pop("init_from", None)
    callback = stopper(job) if job.thresholds else None
    options = Options(listener, job.env, callback=callback, supervisor=supervisor, **given)
    record = whole.read_record() if whole.record.exists() and not job.overwrite else None
    finished = record is not None and record["status"] == "finished"
    if record is None or not (record["checkpoint_step"] is not None or finished):
        overwrite = is_copy or job.overwrite or record is not None
        budget = job.steps, job.seconds
        launch.start(job.config, {}, budget, job.seed, folder.path, overwrite, init_from, options)
    else:
        steps = max(job.steps, min(record["checkpoint_step"] or 0, record["steps"]))
        seconds = job.seconds and max(job.seconds, record["time"])
        launch.resume(folder.path, (steps, seconds), {"kernels": job.config.kernels}, options)


if __name__ == "__main__":
    main()
