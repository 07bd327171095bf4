"""Adds up episodes as they run."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trimtab.envs.batch import Outcome

SUCCESS = "is_success"


class Episode(NamedTuple):
    total_reward: float
    length: int
    infos: dict[str, float]  # Means over the steps that report them; of `is_success`, the last.


class Tally:
    """The open episode of each environment."""

    def __init__(self, size: int):
        self.returns, self.lengths = np.zeros(size), np.zeros(size, np.int64)
        self._infos: list[dict[str, list[float]]] = [{} for _ in range(size)]

    def add(self, outcome: Outcome) -> None:
        self.returns += np.where(outcome.valid, outcome.task_rewards, 0)
        self.lengths += outcome.valid
        for valid, info, sums in zip(
            outcome.valid.tolist(), outcome.infos, self._infos, strict=True
        ):
            for key, value in info.items() if valid else ():
                if key in sums and key != SUCCESS:
                    entry = sums[key]
                    entry[0] += value
                    entry[1] += 1
                else:
                    sums[key] = [value, 1]

    def finish(self, index: int) -> Episode:
        infos = {key: total / count for key, (total, count) in self._infos[index].items()}
        episode = Episode(float(self.returns[index]), int(self.lengths[index]), infos)
        self.returns[index], self.lengths[index], self._infos[index] = 0, 0, {}
        return episode


def mean_infos(episodes: Iterable[Episode]) -> dict[str, float]:
    """Each value's mean over the episodes that report it. One silent on `is_success` failed."""
    infos = [episode.infos for episode in episodes]
    keys = sorted({key for info in infos for key in info})
    return {
        key: fmean(info.get(key, 0) for info in infos if key in info or key == SUCCESS)
        for key in keys
    }
