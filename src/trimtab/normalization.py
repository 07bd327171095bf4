"""Running statistics that free learning from the scale of observations and rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab.types import Array

CLIP = 10.0
LONGEST_HORIZON = 10_000  # In steps. It caps the horizon 1 / (1 − γ), which is infinite at γ = 1.


class Moments(NamedTuple):
    count: Array  # []
    mean: Array  # [D]
    variance: Array  # [D]
    tails: Array = None  # [2, D], the skewness and the kurtosis, if those are kept.


class ReturnScale(NamedTuple):
    moments: Moments  # Of the running discounted return.
    peak: Array  # Its largest magnitude.


def init_moments(size: int, tails: bool = False) -> Moments:
    higher = jnp.zeros((2, size), jnp.float32) if tails else None
    return Moments(jnp.int32(0), jnp.zeros(size, jnp.float32), jnp.ones(size, jnp.float32), higher)


def update_moments(moments: Moments, values: Array, valid: Array) -> Moments:
    """Merge the valid [N] rows of values [N, D] into the moments."""
    added = valid.sum(dtype=jnp.int32)
    weights = (valid / jnp.maximum(added, 1)).astype(jnp.float32)[:, None]
    mean = (weights * values).sum(0)
    variance = (weights * (values - mean[None]) ** 2).sum(0)
    count = moments.count + added
    share, shift = (added / jnp.maximum(count, 1)).astype(jnp.float32), mean - moments.mean
    variance = (1 - share) * (moments.variance + share * shift**2) + share * variance
    merged = Moments(count, moments.mean + share * shift, variance)
    if moments.tails is None:
        return merged
    # Clipped, or else one glitch of a sensor would silence its feature for good.
    z = jnp.clip((values - merged.mean[None]) / _standard_deviation(merged)[None], -CLIP, CLIP)
    new = jnp.stack([(weights * z**3).sum(0), (weights * z**4).sum(0)])
    return merged._replace(tails=(1 - share) * _tails_about(merged, moments) + share * new)


def _tails_about(new: Moments, old: Moments) -> Array:
    """The old values' mean z³ and z⁴, with z by the new mean and standard deviation."""
    unit, (skewness, kurtosis) = _standard_deviation(new), old.tails
    shift, variance = (old.mean - new.mean) / unit, old.variance / unit**2
    ratio = jnp.where(old.variance > 0, _standard_deviation(old) / unit, 0.0)
    third, fourth = skewness * ratio**3, kurtosis * ratio**4
    fourth += 4 * shift * third + 6 * shift**2 * variance + shift**4
    third += 3 * shift * variance + shift**3
    return jnp.where(old.count > 0, jnp.stack([third, fourth]), 0.0)


def _standard_deviation(moments: Moments) -> Array:
    """[D]. Its floor is relative to the mean, since a fixed floor would depend on the units."""
    floored = jnp.maximum(jnp.sqrt(moments.variance), 1e-5 * jnp.abs(moments.mean))
    return jnp.where(floored > 0, floored, 1.0)


def spread(moments: Moments) -> Array:
    """[D]. The standard deviation, times max(1, kurtosis / 3) if the kurtosis is tracked."""
    if moments.tails is None:
        return _standard_deviation(moments)
    return _standard_deviation(moments) * jnp.maximum(moments.tails[1] / 3, 1)


def standardize(moments: Moments, values: Array) -> Array:
    """Subtract the mean from values [B, D], divide by `spread`, and clip."""
    return jnp.clip((values - moments.mean[None]) / spread(moments)[None], -CLIP, CLIP)


def init_return_scale() -> ReturnScale:
    return ReturnScale(init_moments(1), jnp.float32(0))


def update_return_scale(
    scale: ReturnScale, running: Array, rewards: Array, ended: Array, valid: Array, gamma: float
) -> tuple[ReturnScale, Array]:
    """Carry each environment's discounted return `running` [E] through steps [T, E]."""

    def step(running: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, ended, valid = row
        running = jnp.where(valid, gamma * running + reward, running)
        return jnp.where(ended & valid, 0.0, running), running

    running, returns = jax.lax.scan(step, running, (rewards, ended, valid))
    moments = update_moments(scale.moments, returns.reshape(-1, 1), valid.reshape(-1))
    return ReturnScale(moments, jnp.maximum(scale.peak, jnp.abs(returns).max())), running


def past_time_limits(
    scale: ReturnScale, before: Array, rewards: Array, truncated: Array, gamma: float
) -> ReturnScale:
    """Raise the peak, since values bootstrap past a time limit and can exceed every return seen.

    A reward that lasted for a truncated episode's last two steps counts as if it went on for ever.
    The rewards are [T, E], and `before` [E] holds the rewards of the preceding step.
    """
    previous = jnp.concatenate([before[None], rewards[:-1]])
    lasting = jnp.where(truncated, jnp.minimum(jnp.abs(previous), jnp.abs(rewards)), 0).max()
    return at_least(scale, lasting / jnp.maximum(1 - gamma, 1 / LONGEST_HORIZON))


def at_least(scale: ReturnScale, peak: Array) -> ReturnScale:
    return scale._replace(peak=jnp.maximum(scale.peak, peak))


def reward_divisor(scale: ReturnScale) -> Array:
    """The returns' standard deviation or, if rare rewards make it larger, a quarter of the peak."""
    size = jnp.maximum(jnp.sqrt(scale.moments.variance[0]), scale.peak / 4)
    return jnp.where(size > 0, size, 1.0)
