"""Estimates how long an evaluation and a save take, from the run's own measurements."""

from statistics import fmean

from trimtab.envs.batch import STEP_LIMIT, Envs
from trimtab.training.collector import Collector
from trimtab.types import Evaluation

_GROWTH = 4  # The next evaluation's episodes may be this many times as long as recent ones.
_MARGIN = 1.2


class Costs:
    def __init__(self, collector: Collector, eval_envs: Envs | None):
        self._collector, self._eval_envs = collector, eval_envs
        self._per_evaluated_step: float | None = None
        self._length = 0.0
        self.save = 0.0

    def evaluated(self, evaluation: Evaluation, seconds: float) -> None:
        self._length, steps = fmean(evaluation.lengths), sum(evaluation.lengths)
        self._per_evaluated_step = seconds / steps

    def evaluation(self, episodes: int, max_steps: int | None) -> float:
        """A cautious estimate of the seconds that an evaluation will take."""
        if self._eval_envs is None:
            return 0.0
        collector = self._collector
        limit = max_steps or self._eval_envs.traits.time_limit or STEP_LIMIT
        seen = max(self._length, collector.longest_episode)
        # Short episodes, and a first compilation, make a step seem slower than it will be.
        per_step = min(self._per_evaluated_step or 1e9, 2 * collector.seconds_per_step + 1e-4)
        if not collector.step:  # Offline, only evaluations step an environment.
            per_step = self._per_evaluated_step or 0
        return _MARGIN * episodes * min(limit, _GROWTH * seen) * per_step
