"""The process that trains one unit. It reads its order on standard input, and writes messages."""

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from trimtab.errors import TrimtabError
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

    def saved() -> None:
        if changes:
            tell(Message(job.folder, "files", changes.collect()))

    def progressed(step: int, latest_return: float | None) -> None:
        tell(Message(job.folder, "progress", (step, latest_return)))

    SUPERVISOR.set(Supervisor(job.labels, progressed, saved, link))
    tell(Message(job.folder, "started"))
    try:
        _print_to(folder.log)
        _train_or_resume(job, folder, is_copy=order.send_files)
        end = Message(job.folder, "finished")
    except BaseException as error:
        signalled = isinstance(error, SystemExit) and error.code == 128 + signal.SIGTERM
        if signalled or isinstance(error, KeyboardInterrupt):
            end = Message(job.folder, "interrupted")
        else:
            traceback.print_exc()
            kind = "" if isinstance(error, TrimtabError) else f"{type(error).__name__}: "
            end = Message(job.folder, "failed", f"{kind}{error}")
    sys.stdout.flush()
    saved()
    tell(end)


def _print_to(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _train_or_resume(job: Job, folder: RunFolder, is_copy: bool) -> None:
    """A copy may hold files without a run.json, if its first transfer was cut short."""
    from trimtab.training import api

    options = dict(job.options)
    record = folder.read_record() if folder.record.exists() else None
    finished = record is not None and record["status"] == "finished"
    if record is None or not (record["checkpoint_step"] is not None or finished):
        api.train(
            job.config,  # type: ignore[arg-type]
            job.env,
            job.steps,
            seed=job.seed,
            out=folder.path,
            overwrite=is_copy or record is not None,
            **options,
        )
    else:
        options.pop("init_from", None)
        steps = max(job.steps, min(record["checkpoint_step"] or 0, record["steps"]))
        api.resume(folder.path, steps, env=job.env, kernels=job.config.kernels, **options)


if __name__ == "__main__":
    main()
