"""`study`, and the running of any list of jobs."""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab import signals
from trimtab.envs.source import resolve
from trimtab.errors import UsageError
from trimtab.gpus import old_driver_notice
from trimtab.kernels import library
from trimtab.paths import as_path
from trimtab.runs import ownership
from trimtab.runs.folder import RunFolder
from trimtab.studies import design
from trimtab.studies.board import Board
from trimtab.studies.jobs import Job
from trimtab.studies.ledger import Ledger
from trimtab.studies.placement import Placement, placement
from trimtab.studies.schedule import run_all
from trimtab.studies.standing import Standing, in_earlier_folders
from trimtab.studies.units import Message, make_units
from trimtab.tracking.feed import parse_trackers

GPU_WIDTH = 16


@dataclass(frozen=True)
class StudyRun:
    agent: str
    env: str
    seed: int
    steps: int
    path: Path
    status: str
    """This is "finished", "diverged" or "failed", or after a dry run also "new" or "unfinished"."""
    error: str | None
    time: float | None = None
    """This is the run's time budget in seconds, if it has one."""


@dataclass(frozen=True)
class Study:
    """`study` returns this result. You can pass it to `compare` and `report` as a folder."""

    path: Path
    """This is the study's folder."""
    runs: list[StudyRun]
    """Each run has `agent`, `env`, `seed`, `steps`, `time`, `path`, `status` and `error`."""

    @property
    def failed(self) -> list[StudyRun]:
        """Return the runs that failed or diverged."""
        return [run for run in self.runs if run.status in ("failed", "diverged")]

    def __fspath__(self) -> str:
        return str(self.path)


def study(
    study: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    agents: Sequence[str] | None = None,
    envs: Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    seed: int | None = None,
    steps: int | float | str | None = None,
    time: float | str | datetime.timedelta | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    cpus: int | None = None,
    gpus: float | None = None,
    vmap: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    track: str | Sequence[str] | None = None,
    **settings: Any,
) -> Study:
    """Train agents × settings × environments × seeds. Calling it again continues the study.

    A run that fails does not stop the others, and raises nothing: see `Study.failed`.

    Args:
        study: A TOML file, a dict with the same content, or the name of a built-in study.
        out: The study's folder; by default `runs/<its name>`.
        agents: Run these in place of the file's agents.
        envs: Run on these in place of the file's environments.
        seeds: A number of seeds, or a list of them, in place of the file's.
        seed: The first seed, where `seeds` is a number.
        steps: The steps of each run. Giving `steps` or `time` replaces the file's budget.
        time: The time for each run, as in `train`.
        dry_run: Only list the runs.
        overwrite: Start every run afresh. An old run is kept until the new one begins to learn.
        jobs: How many processes run at once; by default all that fit on the cores, GPUs or cluster.
        cpus: The cores for each process; by default one.
        gpus: The share of a GPU for each process; by default a whole one, if this machine has any.
        vmap: The most seeds that train as one program; by default 1 on a CPU and 16 on a GPU.
        ray: HOST:PORT of a Ray cluster's head node, or "auto".
        progress: Show progress on standard error.
        track: Send each run to "mlflow" or "wandb" too, as an entry of its own.
        settings: Override settings in every run.
    """
    located = study if isinstance(study, Mapping) else design.locate(study)
    given = dict(agents=agents, envs=envs, seeds=seeds, seed=seed, steps=steps, time=time)
    planned = design.read_jobs(located, {k: v for k, v in given.items() if v is not None}, settings)
    if out is None:
        out = Path("runs", located.stem if isinstance(located, Path) else "study")
    where = placement(jobs, cpus, gpus, vmap, ray)
    planned = prepared(in_earlier_folders(planned, as_path(out)), where, track)
    return conduct(planned, out, where, dry_run=dry_run, overwrite=overwrite, progress=progress)


def prepared(jobs: Sequence[Job], where: Placement, track: Any) -> list[Job]:
    """Add the trackers to the jobs, and check their environments if they will run here."""
    if (trackers := parse_trackers(track)) is not None:
        jobs = [dataclasses.replace(job, options=job.options | {"track": trackers}) for job in jobs]
    # A cluster's nodes may have environments that this machine lacks.
    return _with_modules(jobs) if where.ray is None else list(jobs)


def conduct(
    planned: Sequence[Job],
    out: str | os.PathLike[str],
    where: Placement,
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    lasting: bool = False,
) -> Study:
    """Run the jobs that are not done yet. With `lasting`, a process is reused for later runs."""
    root, vmap = RunFolder(out), where.vmap
    if root.path.is_file() or (root.record.exists() and ownership.holds_run(root)):
        raise UsageError(f"{root.path} is a file or a single run. Choose another folder.")
    ledger = Ledger(planned, root.path, overwrite)
    if ledger.todo and not dry_run:
        ledger.check_free()
        timed = any(job.seconds for job in ledger.todo)
        where.check_budget(timed)
        runner = where.runner(root.path)
        width = vmap or (GPU_WIDTH if runner.on_gpu and not timed else 1)
        with signals.listening(), contextlib.ExitStack() as stack:
            stack.callback(runner.close)
            slots = runner.open(grouped=width > 1)
            stack.enter_context(root.locked())
            todo = ledger.begin()
            steps = {job.folder: ledger.found[job.folder].step for job in todo}
            board = Board(todo, steps, len(planned) - len(todo), progress)
            stack.callback(board.close)
            units = make_units(todo, ledger.found, width, may_split=vmap is None)
            units = [dataclasses.replace(unit, lasting=lasting) for unit in units]
            board.note(
                f"{len(todo)} of {len(planned)} run(s) to do, in {min(slots, len(units))} "
                f"process(es) at once on {'GPUs' if runner.on_gpu else 'CPUs'}"
            )
            if where.ray is None and not runner.on_gpu:
                for notice in old_driver_notice(), library.slow_path_notice(todo[0].config.kernels):
                    if notice:
                        board.note(notice)

            def take(message: Message) -> None:
                ledger.take(message)
                board.take(message)

            run_all(runner, slots, units, take)
        ledger.end()
    return Study(root.path, [_outcome(job, root.path, ledger.found[job.folder]) for job in planned])


def _with_modules(jobs: Sequence[Job]) -> list[Job]:
    """Checks each environment, and notes what a fresh process must import to find it."""
    modules: dict[str, str | None] = {}

    def module(name: str, kwargs: Any) -> str | None:
        # Only a function's arguments can be checked without making the environment.
        key = repr((name, sorted(kwargs or ()) if ":" in name else None))
        if key not in modules:
            modules[key] = resolve(name, kwargs).module
        return modules[key]

    checked = []
    for job in jobs:
        options = job.options
        found = [module(job.env, options.get("env_kwargs"))]
        if options.get("eval_env"):
            found.append(module(options["eval_env"], options.get("eval_env_kwargs")))
        checked.append(dataclasses.replace(job, modules=tuple(filter(None, found))))
    return checked


def _outcome(job: Job, root: Path, found: Standing) -> StudyRun:
    names, path = (job.agent_label, job.env_label), root / job.folder
    return StudyRun(*names, job.seed, job.steps, path, found.status, found.error, job.seconds)
