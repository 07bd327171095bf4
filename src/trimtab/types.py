"""Records that pass between layers."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trimtab.metrics import INFO, LENGTH, RETURN

# A NumPy array on the host or a JAX array on the device. This module must not import JAX.
Array = Any
# An observation, or a batch of them, as one array per named part.
Observations = dict[str, Array]
Series = tuple[Array, Array]  # Rising steps, and a value at each.
Metrics = dict[str, Array]  # Scalars, by the names that they are logged under.


class Transitions(NamedTuple):
    """Consecutive steps of E environments. Every array starts with the axes [T, E]."""

    observations: Observations
    actions: Array  # In [-1, 1], or indices.
    rewards: Array
    next_observations: Observations  # At an episode's end its final observation, never a reset's.
    terminated: Array
    ended: Array  # Terminated or cut off.
    valid: Array  # False where no step was taken.


@dataclass(frozen=True)
class Evaluation:
    """Whole episodes played by a policy, in the environment's own reward units."""

    step: int
    wall_time: float
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The environment's scalar `info` values, averaged over the steps and then the episodes."""
    reductions: Mapping[str, float] = field(default_factory=dict, repr=False)
    """The same with an episode's last value, sum or maximum, under names such as `crashed:max`."""

    @property
    def mean(self) -> float:
        """The mean of the returns."""
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        """The population standard deviation of the returns."""
        return statistics.pstdev(self.returns)

    @property
    def _columns(self) -> dict[str, float]:
        """All that it can be judged by. The prefix also keeps a spreadsheet from reading a user's
        key as a formula."""
        infos = {INFO + key: value for key, value in {**self.metrics, **self.reductions}.items()}
        return {RETURN: self.mean, LENGTH: statistics.fmean(self.lengths)} | infos
