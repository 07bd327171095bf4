"""Running statistics that free learning from the scale of observations and rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab.types import Array

CLIP = 10.0


class Moments(NamedTuple):
    count: Array  # []
    mean: Array  # [D]
    variance: Array  # [D]


class ReturnScale(NamedTuple):
    moments: Moments  # Of the running discounted return.
    peak: Array  # Its largest magnitude.


def init_moments(size: int) -> Moments:
    return Moments(jnp.int32(0), jnp.zeros(size, jnp.float32), jnp.ones(size, jnp.float32))


def update_moments(moments: Moments, values: Array, valid: Array) -> Moments:
    """Merge the valid [N] rows of values [N, D] into the moments."""
    added = valid.sum(dtype=jnp.int32)
    weights = (valid / jnp.maximum(added, 1)).astype(jnp.float32)[:, None]
    mean = (weights * values).sum(0)
    variance = (weights * (values - mean[None]) ** 2).sum(0)
    count = moments.count + added
    share, shift = (added / jnp.maximum(count, 1)).astype(jnp.float32), mean - moments.mean
    variance = (1 - share) * (moments.variance + share * shift**2) + share * variance
    return Moments(count, moments.mean + share * shift, variance)


def standard_deviation(moments: Moments) -> Array:
    """[D]. Its floor is relative: an absolute one would set a scale."""
    floored = jnp.maximum(jnp.sqrt(moments.variance), 1e-5 * jnp.abs(moments.mean))
    return jnp.where(floored > 0, floored, 1.0)


def standardize(moments: Moments, values: Array) -> Array:
    """values [B, D] in standard deviations from the mean, clipped."""
    return jnp.clip((values - moments.mean[None]) / standard_deviation(moments)[None], -CLIP, CLIP)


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


def reward_divisor(scale: ReturnScale) -> Array:
    """The returns' standard deviation or, if rare rewards make it larger, a quarter of the peak."""
    size = jnp.maximum(jnp.sqrt(scale.moments.variance[0]), scale.peak / 4)
    return jnp.where(size > 0, size, 1.0)
