"""The process that trains one unit. It reads its order on standard input, and writes messages."""

import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trimtab import signals
from trimtab.errors import TrimtabError, TrimtabWarning
from trimtab.orphans import exit_after
from trimtab.runs.folder import RunFolder
from trimtab.studies.jobs import Job
from trimtab.studies.process import Order
from trimtab.studies.transfer import Changes
from trimtab.studies.units import Message
from trimtab.training.supervision import SUPERVISOR, Link, Supervisor

Tell = Callable[[Message], None]


def main() -> None:
    # Copies, which the user's code and its child processes can neither read nor print to.
    orders, messages = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    order: Order = pickle.load(orders)
    if order.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, order.cores)  # Before NumPy and JAX count the cores.

    def tell(message: Message) -> None:
        pickle.dump(message, messages)
        messages.flush()

    # That returns when the leader is gone. An orphan would hold its run's lock.
    exit_after(lambda: os.read(orders.fileno(), 1))
    if order.unit.seed_group:
        from trimtab.studies.grouping import serve

        serve(order, tell)
    else:
        train(order.unit.jobs[0], order, tell, None)


def train(job: Job, order: Order, tell: Tell, link: Link | None) -> None:
    folder = RunFolder(order.root / job.folder)
    changes = Changes(folder.path) if order.send_files else None
    show = warnings.showwarning

    def saved(works: bool) -> None:
        if changes:
            tell(Message(job.folder, "files", changes.collect()))
        if works:
            tell(Message(job.folder, "works"))

    def progressed(step: int, latest_return: float | None) -> None:
        tell(Message(job.folder, "progress", (step, latest_return)))

    def warned(message: Any, category: type[Warning], *details: Any, **more: Any) -> None:
        show(message, category, *details, **more)
        if issubclass(category, TrimtabWarning):  # Nobody reads the log of a run that finished.
            tell(Message(job.folder, "warning", str(message)))

    SUPERVISOR.set(Supervisor(job.labels, progressed, saved, link))
    warnings.showwarning = warned
    tell(Message(job.folder, "started"))
    listener = signals.Listener()
    try:
        _print_to(folder.log)
        with signals.listening(patient=True) as listener:
            signals.unblock()
            _train_or_resume(job, folder, is_copy=order.send_files)
        end = Message(job.folder, "finished")
    except BaseException as error:
        if listener.signalled or isinstance(error, KeyboardInterrupt):
            end = Message(job.folder, "interrupted")
        else:
            traceback.print_exc()
            kind = "" if isinstance(error, TrimtabError) else f"{type(error).__name__}: "
            end = Message(job.folder, "failed", f"{kind}{error}")
    signals.ignore()
    sys.stdout.flush()
    saved(False)
    tell(end)


def _print_to(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _train_or_resume(job: Job, folder: RunFolder, is_copy: bool) -> None:
    """A copy may hold files without a run.json, if its first transfer was cut short."""
    from trimtab.envs.source import import_user_module
    from trimtab.training import api

    for module in job.modules:
        import_user_module(module)
    options, whole = dict(job.options), folder.readable()
    record = whole.read_record() if whole.record.exists() and not job.overwrite else None
    finished = record is not None and record["status"] == "finished"
    if record is None or not (record["checkpoint_step"] is not None or finished):
        api.train(
            job.config,  # type: ignore[arg-type]
            job.env,
            job.steps,
            seed=job.seed,
            out=folder.path,
            overwrite=is_copy or job.overwrite or record is not None,
            **options,
        )
    else:
        options.pop("init_from", None)
        steps = max(job.steps, min(record["checkpoint_step"] or 0, record["steps"]))
        api.resume(folder.path, steps, env=job.env, kernels=job.config.kernels, **options)


if __name__ == "__main__":
    main()
