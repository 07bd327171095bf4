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
    next_observations: Observations  # At an episode's end, the observation before the reset.
    terminated: Array
    ended: Array  # Terminated or cut off.
    valid: Array  # False where no step was taken.


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds the scores of whole episodes, in the environment's own reward units."""

    step: int
    """This is the training step of the policy that played, or 0 for a controller."""
    wall_time: float
    """This is how many seconds the episodes took or, during training, the run's time so far."""
    returns: tuple[float, ...]
    """This holds each episode's undiscounted return."""
    lengths: tuple[int, ...]
    """This holds each episode's number of steps."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """This maps each scalar `info` key to its mean over an episode, averaged over the episodes.

    For `is_success`, each episode's last value takes the place of its mean.
    """
    reductions: Mapping[str, float] = field(default_factory=dict, repr=False)
    """This is like `metrics`, for an episode's last value, sum or maximum, as in `crashed:max`."""

    @property
    def mean(self) -> float:
        """Return the mean of the episodes' returns."""
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        """Return the population standard deviation of the episodes' returns."""
        return statistics.pstdev(self.returns)

    @property
    def _columns(self) -> dict[str, float]:
        """Every metric, by its column name. The `info/` prefix also keeps a spreadsheet from
        reading a user's key as a formula."""
        infos = {INFO + key: value for key, value in {**self.metrics, **self.reductions}.items()}
        return {RETURN: self.mean, LENGTH: statistics.fmean(self.lengths)} | infos
