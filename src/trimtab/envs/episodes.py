"""Adds up episodes as they run."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trimtab.envs.batch import Outcome

SUCCESS = "is_success"
_RECENT = 64


class Episode(NamedTuple):
    total_reward: float
    length: int
    infos: dict[str, float]  # Means over the steps that report them; of `is_success`, the last.


class Tally:
    """The open episode of each environment."""

    def __init__(self, size: int):
        self.returns, self.lengths = np.zeros(size), np.zeros(size, np.int64)
        self._sums: list[dict[str, list[float]]] = [{} for _ in range(size)]
        self._recent: list[list[dict[str, float]]] = [[] for _ in range(size)]  # Not yet in those.

    def add(self, outcome: Outcome) -> None:
        valid = outcome.valid.tolist()
        self.returns += outcome.task_rewards if all(valid) else outcome.task_rewards * outcome.valid
        self.lengths += outcome.valid
        for i, info in enumerate(outcome.infos):
            if info and valid[i]:
                self._recent[i].append(info)
                if len(self._recent[i]) == _RECENT:
                    self._sum_up(i)

    def _sum_up(self, index: int) -> None:
        """A key at a time, which is quicker than a step at a time."""
        recent, sums = self._recent[index], self._sums[index]
        for key in set().union(*recent):
            values = [info[key] for info in recent if key in info]
            if not math.isfinite(sum(values)):
                values = [value for value in values if math.isfinite(value)]
            if values:
                total, count = sums.get(name := str(key), (0, 0))
                sums[name] = [total + sum(values), count + len(values)]
                if name == SUCCESS:
                    sums[name] = [values[-1], 1]
        recent.clear()

    def finish(self, index: int) -> Episode:
        self._sum_up(index)
        infos = {key: total / count for key, (total, count) in self._sums[index].items()}
        episode = Episode(float(self.returns[index]), int(self.lengths[index]), infos)
        self.returns[index], self.lengths[index], self._sums[index] = 0, 0, {}
        return episode


def mean_infos(episodes: Iterable[Episode]) -> dict[str, float]:
    """Each value's mean over the episodes that report it. One silent on `is_success` failed."""
    infos = [episode.infos for episode in episodes]
    keys = sorted({key for info in infos for key in info})
    return {
        key: fmean(info.get(key, 0) for info in infos if key in info or key == SUCCESS)
        for key in keys
    }
