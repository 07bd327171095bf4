"""Adds up episodes as they run."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trimtab.envs.batch import Outcome
from trimtab.metrics import REDUCTIONS, is_success, usual_reduction

_RECENT = 64


class Reduced(NamedTuple):
    """An `info` value, over the steps of an episode that report it."""

    last: float = 0.0
    sum: float = 0.0
    max: float = 0.0
    steps: int = 1

    @property
    def mean(self) -> float:
        return self.sum / self.steps


class Episode(NamedTuple):
    total_reward: float
    length: int
    infos: dict[str, Reduced]


class Tally:
    """The open episode of each environment."""

    def __init__(self, size: int):
        self.returns, self.lengths = np.zeros(size), np.zeros(size, np.int64)
        self._infos: list[dict[str, Reduced]] = [{} for _ in range(size)]
        self._recent: list[list[dict[str, float]]] = [[] for _ in range(size)]  # Not in `_infos`.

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
        """Merge the recent infos key by key, which is quicker than step by step."""
        recent, infos = self._recent[index], self._infos[index]
        for key in set().union(*recent):
            values = [info[key] for info in recent if key in info]
            if not math.isfinite(sum(values)):
                values = [value for value in values if math.isfinite(value)]
            if values:
                _, total, most, steps = infos.get(name := str(key), (0, 0, -math.inf, 0))
                infos[name] = Reduced(
                    values[-1], total + sum(values), max(most, *values), steps + len(values)
                )
        recent.clear()

    def finish(self, index: int) -> Episode:
        self._sum_up(index)
        episode = Episode(float(self.returns[index]), int(self.lengths[index]), self._infos[index])
        self.returns[index], self.lengths[index], self._infos[index] = 0, 0, {}
        return episode


def mean_infos(episodes: Iterable[Episode]) -> tuple[dict[str, float], dict[str, float]]:
    """Means over episodes, in two dicts: each key's default reduction, and others as `key:max`.

    An episode that never reports a key is left out, with two exceptions: its sum counts as 0, and a
    missing `is_success` counts as a failure.
    """
    infos = [episode.infos for episode in episodes]
    usual, others = {}, {}
    for key in sorted({key for info in infos for key in info}):
        for reduction in REDUCTIONS:
            counted = infos if is_success(key) or reduction == "sum" else _reporting(key, infos)
            mean = fmean(getattr(info.get(key, Reduced()), reduction) for info in counted)
            if reduction == usual_reduction(key):
                usual[key] = mean
            else:
                others[f"{key}:{reduction}"] = mean
    return usual, others


def _reporting(key: str, infos: list[dict[str, Reduced]]) -> list[dict[str, Reduced]]:
    return [info for info in infos if key in info]
