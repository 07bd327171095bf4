"""`study`, and the running of any list of jobs."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.config.fields import parse
from trimtab.envs.source import resolve
from trimtab.errors import UsageError
from trimtab.kernels import library
from trimtab.runs.folder import RunFolder
from trimtab.studies import design
from trimtab.studies.board import Board
from trimtab.studies.cluster import RayRunner
from trimtab.studies.jobs import Job, Standing, standing
from trimtab.studies.local import LocalRunner
from trimtab.studies.schedule import Runner, run_all
from trimtab.studies.units import Message, make_units

GPU_WIDTH = 16


@dataclass(frozen=True)
class StudyRun:
    agent: str
    env: str
    seed: int
    steps: int
    path: Path
    status: str
    """finished, diverged or failed; after a dry run also new or unfinished."""
    error: str | None


@dataclass(frozen=True)
class Study:
    """It stands for its folder wherever a path is taken, as in `compare` and `report`."""

    path: Path
    runs: list[StudyRun]

    @property
    def failed(self) -> list[StudyRun]:
        return [run for run in self.runs if run.status in ("failed", "diverged")]

    def __fspath__(self) -> str:
        return str(self.path)


def study(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    agents: Sequence[str] | None = None,
    envs: Sequence[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    seed: int | None = None,
    steps: int | float | str | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    cpus: int | None = None,
    gpus: float | None = None,
    vmap: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Train agents × settings × environments × seeds. Calling it again continues the study.

    A run that fails does not stop the others, and raises nothing: see `Study.failed`.

    Args:
        study: A TOML file, or the name of a built-in study.
        out: The study's folder; by default `runs/<its name>`.
        agents, envs, seeds, seed, steps: Replace the file's. `seeds` is a count or a list.
        dry_run: Only list the runs.
        overwrite: Start every run afresh.
        jobs: Processes at once; by default as many as the cores, GPUs or cluster have room for.
        cpus, gpus: What each process gets. By default one core, or a GPU if this machine has one.
        vmap: Most seeds that train as one program; by default 16 on a GPU, and 1 on a CPU.
        ray: HOST:PORT of a Ray cluster's head node, or "auto".
        progress: Show progress on standard error.
        settings: Override settings in every run.
    """
    path = design.locate(study)
    given = {"agents": agents, "envs": envs, "seeds": seeds, "seed": seed, "steps": steps}
    planned = design.read_jobs(path, {k: v for k, v in given.items() if v is not None}, settings)
    return conduct(
        planned,
        Path("runs", path.stem) if out is None else out,
        dry_run=dry_run,
        overwrite=overwrite,
        progress=progress,
        jobs=jobs,
        cpus=cpus,
        gpus=gpus,
        vmap=vmap,
        ray=ray,
    )


def conduct(
    planned: Sequence[Job],
    out: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    jobs: Any = None,
    cpus: Any = None,
    gpus: Any = None,
    vmap: Any = None,
    ray: str | None = None,
) -> Study:
    root = RunFolder(out)
    jobs = parse("jobs", jobs, int | None, least=1, most=4096)
    cpus = parse("cpus", cpus, int | None, least=1, most=4096)
    gpus = parse("gpus", gpus, float | None, least=0, most=1)
    vmap = parse("vmap", vmap, int | None, least=1, most=256)
    if root.path.is_file() or root.record.exists():
        raise UsageError(f"{root.path} is a file or a single run. Choose another folder.")
    if ray is None:  # A cluster's nodes may have environments that this machine lacks.
        _check_environments(planned)
    folders = {job.folder: RunFolder(root.path / job.folder) for job in planned}

    def standings(fresh: bool) -> dict[str, Standing]:
        return {
            job.folder: Standing("new") if fresh else standing(job, folders[job.folder])
            for job in planned
        }

    found = standings(fresh=overwrite)
    # A run that diverged would only do so again.
    todo = [job for job in planned if found[job.folder].status not in ("finished", "diverged")]
    if todo and not dry_run:
        runner: Runner = (
            LocalRunner(root.path, jobs, cpus, gpus)
            if ray is None
            else RayRunner(root.path, ray, jobs, cpus, gpus)
        )
        width = vmap or (GPU_WIDTH if runner.on_gpu else 1)
        with contextlib.ExitStack() as stack:
            stack.callback(runner.close)
            slots = runner.open(grouped=width > 1)
            stack.enter_context(root.locked())
            for job in todo:
                _prepare(folders[job.folder], overwrite)
            steps = {job.folder: found[job.folder].step for job in todo}
            board = Board(todo, steps, len(planned) - len(todo), progress)
            stack.callback(board.close)
            units = make_units(todo, found, width)
            board.note(
                f"{len(todo)} of {len(planned)} run(s) to do, in {min(slots, len(units))} "
                f"process(es) at once on {'GPUs' if runner.on_gpu else 'CPUs'}"
            )
            here = ray is None and not runner.on_gpu
            if here and (notice := library.slow_path_notice(todo[0].config.kernels)):
                board.note(notice)
            by_folder = {job.folder: job for job in todo}

            def take(message: Message) -> None:
                if message.kind == "failed":
                    job = by_folder[message.folder]
                    folders[job.folder].write_failure(
                        job.agent_label, job.env_label, job.seed, message.content
                    )
                board.take(message)

            run_all(runner, slots, units, take)
        found = standings(fresh=False)
    return Study(
        root.path, [_outcome(job, folders[job.folder], found[job.folder]) for job in planned]
    )


def _check_environments(jobs: Sequence[Job]) -> None:
    checked = []
    for job in jobs:
        options = job.options
        wanted = [(job.env, options.get("env_kwargs"))]
        if options.get("eval_env"):
            wanted.append((options["eval_env"], options.get("eval_env_kwargs")))
        if wanted not in checked:
            checked.append(wanted)
            for name, kwargs in wanted:
                resolve(name, kwargs)


def _prepare(folder: RunFolder, overwrite: bool) -> None:
    if overwrite and folder.path.exists():
        with folder.locked():
            folder.clear()
    folder.failure.unlink(missing_ok=True)


def _outcome(job: Job, folder: RunFolder, found: Standing) -> StudyRun:
    return StudyRun(
        job.agent_label, job.env_label, job.seed, job.steps, folder.path, found.status, found.error
    )
