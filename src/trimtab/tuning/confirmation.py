"""Trains the best trials on fresh seeds. A trial's own score is the best of many, and so biased."""

import dataclasses
import os
import shlex
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trimtab import metrics
from trimtab.comparison.api import ScoreRule, compare
from trimtab.comparison.findings import Findings
from trimtab.config.atari import preset_for
from trimtab.config.budget import UNLIMITED, as_duration
from trimtab.config.common import Config
from trimtab.config.fields import Balanced, Default
from trimtab.config.file import as_toml
from trimtab.errors import warn
from trimtab.runs import files
from trimtab.studies.api import Study
from trimtab.studies.jobs import ENV_ARGUMENTS, Job
from trimtab.text import as_file_name, as_label, printable
from trimtab.tuning.result import Tuning
from trimtab.tuning.search import BEST, FRESH, Search
from trimtab.tuning.trials import Trial

UNTUNED, PRESET = "untuned", "preset"


def entrants(start: Job, finalists: Sequence[Trial]) -> dict[str, dict[str, Any]]:
    """The settings to confirm, by label. The preset's are included if the file changed them."""
    ours, theirs = start.config.to_dict(), _preset(start).to_dict()
    usual = {name: theirs[name] for name in finalists[0].settings if theirs[name] != ours[name]}
    found = {trial.label: trial.settings for trial in finalists}
    found[UNTUNED] = {}
    return found | ({PRESET: usual} if usual else {})


def fresh_jobs(
    start: Job, entered: Mapping[str, Mapping[str, Any]], seeds: Sequence[int]
) -> list[Job]:
    varied = sorted({*_chosen(start, start.config), *(k for own in entered.values() for k in own)})
    return [
        dataclasses.replace(
            start,
            folder=f"{as_file_name(label)}/seed-{seed}",
            config=start.config.replace(**settings),
            seed=seed,
            labels={"agent": label, "env": start.env_label, "varied": varied},
        )
        for seed in seeds
        for label, settings in entered.items()
    ]


def conclude(
    search: Search,
    given: Job,
    entered: Mapping[str, Mapping[str, Any]],
    fresh: Study,
    rule: ScoreRule,
) -> Tuning:
    """Write best.toml and return the result. `given` is the job before the search adapted it."""
    root, config = fresh.path.parent, given.config
    comparison = compare(
        *(run.path for run in fresh.runs),
        score=rule,
        baseline=UNTUNED,
        metric=config.metric,
        lower_is_better=config.lower_is_better,
    )
    found = comparison._found
    winner = _winner(found)
    test = next((test for test in found.tests if test.agent == winner), None)
    confirmed = bool(test and test.significant and found.leads(test))
    settings = _arguments(given, config.replace(**entered[winner]))
    lines = [f"{name} = {as_toml(value)}" for name, value in settings.items()]
    for name in settings.keys() & {*ENV_ARGUMENTS}:
        if tomllib.loads(f"x = {as_toml(settings[name])}")["x"] != settings[name]:
            warn(f"TOML cannot hold {name} as it is. Pass it yourself when you use {BEST}.")
    title = printable(f"# {config.name} on {given.env}: {winner}, the best on the fresh seeds.")
    files.write(root / BEST, "".join(f"{line}\n" for line in (title, *lines)).encode())
    summary = [_effort(search), _outcome(winner, entered[winner], confirmed), *_next(given, root)]
    return Tuning(root, settings, confirmed, comparison, search.rows(), summary)


def _winner(found: Findings) -> str:
    """The best mean among the entrants that lost the fewest seeds. The untuned one wins a tie."""
    return max(
        found.scores,
        key=lambda one: (
            one.seeds - one.diverged,
            metrics.signed(one.mean, found.lower_is_better),
            one.agent == UNTUNED,
        ),
    ).agent


def _preset(job: Job) -> Config:
    return preset_for(job.config.name, job.env, {})


def _chosen(job: Job, config: Config) -> dict[str, Any]:
    """The settings that differ from the preset's, or that fix a value it would fit to the run."""
    usual = _preset(job).to_dict()
    return {
        name: value
        for name, value in config.to_dict().items()
        if not isinstance(value, Default | Balanced)
        and (value != usual[name] or isinstance(usual[name], Default | Balanced))
    }


def _arguments(job: Job, config: Config) -> dict[str, Any]:
    budget: dict[str, Any] = {} if job.steps == UNLIMITED else {"steps": job.steps}
    budget |= {"time": as_duration(job.seconds)} if job.seconds else {}
    options = {name: job.options[name] for name in ENV_ARGUMENTS if name in job.options}
    return budget | _chosen(job, config) | options


def _effort(search: Search) -> str:
    counts = Counter(trial.status for trial in search.trials)
    words = {"stopped": "stopped early"}
    listed = ", ".join(f"{count} {words.get(kind, kind)}" for kind, count in counts.most_common())
    said = f"Of {len(search.trials)} trial(s), {listed}."
    if not counts["stopped"] or search.start.seconds:
        return said
    steps = search.start.steps
    saved = sum(steps - trial.step for trial in search.trials if trial.status == "stopped")
    return f"{said} Stopping saved {saved / (steps * len(search.trials)):.0%} of their steps."


def _outcome(winner: str, settings: Mapping[str, Any], confirmed: bool) -> str:
    if winner == UNTUNED:
        return "No trial beat the untuned settings on the fresh seeds, so those stay."
    values = printable(", ".join(f"{name}={as_label(value)}" for name, value in settings.items()))
    if confirmed:
        return f"The fresh seeds confirm that {winner} beats the untuned settings: {values}."
    return (
        f"The best on the fresh seeds is {winner}, but its lead over the untuned settings is not "
        f"confirmed: {values}. More --seeds may settle that."
    )


def _next(job: Job, root: Path) -> list[str]:
    here = Path(os.path.relpath(root))
    command = shlex.join(
        ["trimtab", "train", job.config.name, job.env, "--config", str(here / BEST)]
    )
    return [
        printable(f"To train with them: {command}"),
        printable(f"For the curves: {shlex.join(['trimtab', 'report', str(here / FRESH)])}"),
    ]
