"""Stops a run early if its score is below a threshold. The run's own process decides."""

import math
from collections.abc import Callable
from typing import Any

from trimtab import metrics
from trimtab.studies.jobs import Job


def share_of(job: Job, step: Any, seconds: Any) -> Any:
    """The fraction of the budget used. It is rounded, so that a tenth of the steps gives 0.1."""
    return round(max(step / job.steps, seconds / job.seconds if job.seconds else 0), 2)


def stopper(job: Job) -> Callable[[Any], None]:
    """A callback. Each threshold is for the first evaluation from its share of the budget on."""
    ahead, config = sorted(job.thresholds), job.config

    def check(event: Any) -> None:
        if not (evaluation := event.evaluation) or evaluation.step != event.step:
            return
        share = share_of(job, evaluation.step, evaluation.wall_time)
        due = [needed for at, needed in ahead if at <= share]
        del ahead[: len(due)]
        value = evaluation._columns.get(metrics.column(config.metric))
        if value is None and metrics.is_zero_if_silent(metrics.column(config.metric)):
            value = 0
        score = -math.inf if value is None else metrics.signed(value, config.lower_is_better)
        if due and share < 1 and score < due[-1]:
            event.stop()

    return check
