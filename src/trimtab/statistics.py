"""Statistics over seeds, as functions of arrays."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
POWER = 0.8
RESAMPLES = 2_000
MOST_SEEDS = 10_000


class Welch(NamedTuple):
    t: float
    degrees: float
    p: float  # Two-tailed.
    error: float  # The standard error of the difference.


def spread(scores: np.ndarray) -> float:
    """The sample standard deviation of scores [N]; 0 if only rounding tells them apart."""
    return float(scores.std(ddof=1)) if np.ptp(scores) > 1e-12 * np.abs(scores).max() else 0.0


def margin(error: np.ndarray | float, degrees: np.ndarray | float) -> np.ndarray:
    """Half the width of a 95% t interval."""
    return special.stdtrit(degrees, 1 - ALPHA / 2) * error


def _error_and_degrees(spreads: Sequence[float], counts: Sequence[int]) -> tuple[float, float]:
    errors = [s / math.sqrt(n) for s, n in zip(spreads, counts, strict=True)]
    error = math.hypot(*errors)
    return error, 1 / sum((e / error) ** 4 / (n - 1) for e, n in zip(errors, counts, strict=True))


def rise(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The least-squares slope of points [N], N > 2, and the one-tailed p of its being above 0."""
    x, y = x - x.mean(), y - y.mean()
    slope, degrees = float(x @ y / (x @ x)), len(x) - 2
    error = math.sqrt(((y - slope * x) ** 2).sum() / degrees / (x @ x))
    return slope, float(special.stdtr(degrees, -slope / error) if error else slope <= 0)


def welch(a: np.ndarray, b: np.ndarray) -> Welch | None:
    """Welch's test of scores [N] and [M]. None if a side has one seed, or neither side varies."""
    if min(len(a), len(b)) < 2 or not any(spreads := (spread(a), spread(b))):
        return None
    error, degrees = _error_and_degrees(spreads, (len(a), len(b)))
    t = float(a.mean() - b.mean()) / error
    return Welch(t, degrees, float(2 * special.stdtr(degrees, -abs(t))), error)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm-adjusted p-values [K], which can be compared directly with α."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def detectable(spreads: Sequence[float], counts: Sequence[int], alpha: float) -> float:
    """The true difference that Welch's test at level `alpha` finds four times in five."""
    error, degrees = _error_and_degrees(spreads, counts)
    return float(special.stdtrit(degrees, [1 - alpha / 2, POWER]).sum() * error)


def seeds_needed(spreads: Sequence[float], difference: float, alpha: float) -> int | None:
    """Seeds per agent that make `difference` detectable. None if that is over `MOST_SEEDS`."""
    counts = range(2, MOST_SEEDS + 1)
    index = bisect.bisect_left(
        counts, True, key=lambda n: detectable(spreads, (n, n), alpha) <= abs(difference)
    )
    return counts[index] if index < len(counts) else None


def interquartile_mean(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The IQM of scores [..., Nₑ] for each environment e. All environments have equal weight."""
    scores = np.concatenate(strata, axis=-1)
    weights = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1] / len(strata)) for s in strata])
    order = np.argsort(scores, axis=-1)
    cut = (len(weights) // 4) / len(weights)  # Drop whole scores, as SciPy's `trim_mean` does.
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=-1), cut, 1 - cut), prepend=cut)
    return (np.take_along_axis(scores, order, -1) * kept).sum(-1) / kept.sum(-1)


def improvement(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The chance that a run of one agent beats a run of another on a random environment.

    `strata` holds the first agent's scores [..., N] for each environment, then the second's.
    A tie counts half.
    """
    half, chances = len(strata) // 2, []
    for a, b in zip(strata[:half], strata[half:], strict=True):
        both = np.concatenate([a, b], -1)
        # Mann and Whitney's count of wins, from the sum of ranks.
        n, m = a.shape[-1], b.shape[-1]
        chances.append((_midranks(both)[..., :n].sum(-1) - n * (n - 1) / 2) / (n * m))
    return np.mean(chances, axis=0)


def _midranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 0 along the last axis. Equal values share the mean of their ranks."""
    order, size = np.argsort(values, -1), values.shape[-1]
    steps = np.diff(np.take_along_axis(values, order, -1), prepend=-np.inf, append=np.inf) != 0
    places = np.arange(size)
    first = np.maximum.accumulate(np.where(steps[..., :-1], places, 0), -1)
    last = np.minimum.accumulate(np.where(steps[..., 1:], places, size)[..., ::-1], -1)[..., ::-1]
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, (first + last) / 2, -1)
    return ranks


def bootstrap(
    statistic: Callable[[Sequence[np.ndarray]], np.ndarray],
    strata: Sequence[np.ndarray],
    seed: int = 0,
) -> tuple[float, float]:
    """A 95% percentile interval, from resampling the seeds within each stratum [N]."""
    generator = np.random.default_rng(seed)
    resampled = [generator.choice(scores, (RESAMPLES, len(scores))) for scores in strata]
    low, high = np.quantile(statistic(resampled), [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)
