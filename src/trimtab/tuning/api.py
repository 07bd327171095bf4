"""`tune`."""

import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trimtab import signals
from trimtab.comparison.api import ScoreRule
from trimtab.config.fields import Default, parse
from trimtab.config.file import by_setting_name, read_toml
from trimtab.errors import UsageError, import_extra
from trimtab.paths import as_path
from trimtab.runs.folder import RunFolder
from trimtab.seeding import MAX_SEED
from trimtab.studies import design
from trimtab.studies.api import conduct, prepared
from trimtab.studies.jobs import Job
from trimtab.studies.placement import placement
from trimtab.tuning import confirmation
from trimtab.tuning.result import Tuning
from trimtab.tuning.search import FRESH, Search
from trimtab.tuning.space import Space, read_space

MAX_TRIALS = 1_000
_SEED_OFFSET = 1_000_000  # The trials' seed is the first fresh seed plus this.


def tune(
    search: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    trials: int = 40,
    finalists: int = 3,
    score: ScoreRule = "final",
    stop_early: bool = True,
    agent: str | None = None,
    env: str | None = None,
    seeds: int | Sequence[int] | None = None,
    seed: int | None = None,
    steps: int | float | str | None = None,
    time: float | str | datetime.timedelta | None = None,
    jobs: int | None = None,
    cpus: int | None = None,
    gpus: float | None = None,
    vmap: int | None = None,
    ray: str | None = None,
    track: str | Sequence[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Search for one agent's settings on one environment, and write the best to `best.toml`.

    The best trials and the untuned settings then train on fresh seeds, which decide the winner.
    Calling `tune` again continues the search. Arguments that are not listed here are the same as in
    `study`.

    Args:
        search: A study's TOML file with a `[search]` table, or a dict with the same content.
            Without that table, the agent's learning rates, discount and exploration are searched.
        out: The search's folder; by default `runs/<its name>`.
        trials: The total number of trials, including those of earlier calls.
        finalists: How many of the best trials train on the fresh seeds.
        score: How a run's curve becomes its score, as in `compare`. The settings `metric` and
            `lower_is_better` say which curve.
        stop_early: Stop trials that lag behind the earlier ones.
        agent: The agent to tune, in place of the file's.
        env: The environment to tune on, in place of the file's.
        seeds: The number of fresh seeds, or a list of them, in place of the file's.
    """
    trials = parse("trials", trials, least=1, most=MAX_TRIALS)
    finalists = parse("finalists", finalists, least=1, most=100)
    score, stop_early = parse("score", score, ScoreRule), parse("stop_early", stop_early, bool)
    where = placement(jobs, cpus, gpus, vmap, ray)
    import_extra("optuna", "tune")
    given = dict(agents=agent, envs=env, seeds=seeds, seed=seed, steps=steps, time=time)
    planned, space = _read(search, {k: v for k, v in given.items() if v is not None}, settings)
    first, fresh_seeds = prepared(planned[:1], where, track)[0], [job.seed for job in planned]
    where.check_budget(bool(first.seconds))
    if out is None:
        named = isinstance(search, str | os.PathLike)
        out = Path("runs", Path(search).stem if named else "search")  # type: ignore[arg-type]
    if (root := RunFolder(out)).path.is_file():
        raise UsageError(f"{root.path} is a file. Choose another folder.")
    with signals.listening(), root.locked():
        state = Search(root.path, _for_trials(first), space, score)
        if state.start.seed in fresh_seeds:
            raise UsageError(f"The trials have the seed {state.start.seed}, so it is not fresh.")
        state.run(trials, stop_early, where, progress)
        entered = confirmation.entrants(first, state.best(finalists))
        todo = confirmation.fresh_jobs(state.start, entered, fresh_seeds)
        fresh = conduct(todo, root.path / FRESH, where, progress=progress, lasting=True)
        return confirmation.conclude(state, first, entered, fresh, score)


def _read(
    search: Any, overrides: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[list[Job], Space]:
    """The untuned runs on the fresh seeds, and what is searched."""
    if search is None and not {"agents", "envs"} <= overrides.keys():
        raise UsageError("Name a search file, or an agent and an environment (--agent, --env).")
    path = None if isinstance(search, Mapping | None) else as_path(search)
    table = by_setting_name(read_toml(path) if path else search or {}, path or "The search")
    try:
        searched = table.pop("search", None)
        planned = design.read_jobs(table, overrides, settings)
        if len(pairs := {(job.agent_label, job.env_label) for job in planned}) > 1:
            raise UsageError(
                f"A search is for one agent on one environment, and this has {len(pairs)} such "
                "pairs. Choose with --agent and --env, and move a [sweep] into [search]."
            )
        if len(planned) < 2 or not planned[0].config.eval_every:
            raise UsageError("A search needs evaluations, and at least two fresh seeds.")
        return planned, read_space(searched, planned[0].config)
    except UsageError as error:
        raise UsageError(f"{path.name}: {error}" if path else str(error)) from None


def _for_trials(job: Job) -> Job:
    """The job with the trials' seed and, by default, ten evaluations, as a timed run has anyway."""
    config = job.config
    if isinstance(config.eval_every, Default) and not job.seconds:
        config = config.replace(eval_every=max(1, job.steps // 10))
    return dataclasses.replace(job, config=config, seed=(job.seed + _SEED_OFFSET) % MAX_SEED)
