"""One trial: its run, and what that run's folder says about it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trimtab import metrics
from trimtab.comparison import clock, scores
from trimtab.comparison.curve import Curve
from trimtab.comparison.folders import read_run
from trimtab.comparison.judging import judged, with_zeros
from trimtab.errors import UsageError
from trimtab.runs.folder import RunFolder
from trimtab.studies.jobs import Job
from trimtab.studies.stopping import share_of

RUNGS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)  # Shares of the budget, at which a trial may be stopped.
_FEWEST_COMPARED = 3
_KEPT = 0.25
_LATEST = 8  # Proposals get better, so nearly all would beat the first trials.
ENDED = ("finished", "stopped", "diverged", "refused")


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]  # The searched ones.
    status: str = "unfinished"  # Or one of `ENDED`, or failed.
    step: int = 0
    score: float | None = None  # Set if it finished. Here and in `rungs`, higher is better.
    rungs: dict[float, float] = field(default_factory=dict)
    error: str | None = None

    @property
    def label(self) -> str:
        return f"trial {self.number}"

    @property
    def folder(self) -> str:
        return f"trials/trial-{self.number}"

    def job(self, start: Job) -> Job:
        config = start.config.replace(**self.settings)
        config._fit_to_run(start.steps)
        labels = {"agent": self.label, "env": start.env_label, "varied": sorted(self.settings)}
        return dataclasses.replace(start, folder=self.folder, config=config, labels=labels)


def read_trial(number: int, settings: dict[str, Any], start: Job, root: Path, rule: str) -> Trial:
    trial = Trial(number, settings)
    try:
        trial.job(start)
    except UsageError as refusal:  # Each value is valid, but not all of them together.
        return dataclasses.replace(trial, status="refused", error=str(refusal))
    folder = RunFolder(root / trial.folder)
    if not folder.record.exists():
        error = folder.read_failure().get("error")
        return dataclasses.replace(trial, status="failed", error=error) if error else trial
    record = folder.read_record()
    (status, cause), curve = folder.outcome(record), _signed(read_run(folder), start)
    times = np.zeros(len(curve.steps)) if curve.wall_times is None else curve.wall_times
    shares = np.array([share_of(start, *at) for at in zip(curve.steps, times, strict=True)])
    rungs = {r: float(curve.returns[shares >= r][0]) for r in RUNGS if (shares >= r).any()}
    score = _score(curve, rule) if status == "finished" and len(curve.steps) else None
    step = int(max(record["step"], curve.steps.max(initial=0)))
    return Trial(number, settings, status, step, score, rungs, cause)


def _signed(curve: Curve, job: Job) -> Curve:
    """The curve with the metric in place of the return, signed so that higher is better."""
    if (name := metrics.column(job.config.metric)) != metrics.RETURN:
        curve = judged(with_zeros(curve, [name]), name)
    sign = metrics.signed(1, job.config.lower_is_better)
    return dataclasses.replace(curve, returns=sign * curve.returns)


def _score(curve: Curve, rule: str) -> float:
    curve = clock.by_the_clock(curve) if clock.are_timed([curve]) else curve
    return float(scores.score([curve], rule, int(curve.steps[0]), int(curve.steps[-1]))[0])


def thresholds(others: Sequence[Trial]) -> tuple[tuple[float, float], ...]:
    """The score needed at each rung: the upper quartile of the latest trials that reached it."""
    reached = {r: [trial.rungs[r] for trial in others if r in trial.rungs] for r in RUNGS}
    return tuple(
        (rung, float(np.quantile(own[-_LATEST:], 1 - _KEPT)))
        for rung, own in reached.items()
        if len(own) >= _FEWEST_COMPARED
    )
