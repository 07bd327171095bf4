"""The on-policy family's equations, as functions of arrays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab.types import Array, Observations


class Rollout(NamedTuple):
    """Steps that one policy took. Every array starts with the axes [T, E]."""

    observations: Observations
    draws: Array  # As the distribution gave them: not clipped, and before any tanh.
    rewards: Array
    ended: Array  # Terminated or cut off.
    bootstraps: Array  # V(s′) at an episode's end and at the newest step; 0 if terminated.
    valid: Array  # False where no step was taken, which happens only between episodes.


class Batch(NamedTuple):
    """Steps in any order, or in sequences. Every array but `known` starts with the axis [B]."""

    observations: Observations
    draws: Array
    log_probs: Array  # Under the policy that acted.
    advantages: Array
    returns: Array
    valid: Array
    known: Array = None
    """For N sequences of length L, a mask [L, N] of where a sequence or an episode starts."""


def advantages(
    rewards: Array, values: Array, ended: Array, bootstraps: Array, gamma: float, lam: float
) -> Array:
    """Aₜ = δₜ + γλ Aₜ₊₁ with δₜ = rₜ + γ Vₜ₊₁ − Vₜ, within each episode. All are [T, E].

    At λ = 1 this is the n-step return less V.
    """
    assert rewards.shape == values.shape == ended.shape == bootstraps.shape
    following = jnp.where(ended, bootstraps, jnp.concatenate([values[1:], bootstraps[-1:]]))

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        error, ended = row
        advantage = error + jnp.where(ended, 0, gamma * lam * later)
        return advantage, advantage

    errors = rewards + gamma * following - values
    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]


def mean(values: Array, valid: Array) -> Array:
    """The mean of the valid ones among values [B]."""
    assert values.shape == valid.shape
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)


def standardize(values: Array, valid: Array) -> Array:
    """Scale the valid values to mean 0 and variance 1. A lone value is left as it is."""
    centred = values - mean(values, valid)
    scaled = centred / (jnp.sqrt(mean(centred**2, valid)) + 1e-8)
    return jnp.where(valid.sum() > 1, scaled, values)


def softened(advantages: Array, log_probs: Array) -> Array:
    """A π / (π + ε), with which the gradient is that of GA3C's A log(π + ε). Both are [B]."""
    return advantages * jax.nn.sigmoid(log_probs - jnp.log(1e-6))


def surrogate(ratios: Array, advantages: Array, clip_range: float | None) -> Array:
    """ρA, or PPO's min(ρA, clip(ρ)A), for ratios ρ = π / π_old [B].

    At ρ = 1 the gradient of either is PAAC's, A ∇log π.
    """
    assert ratios.shape == advantages.shape
    if clip_range is None:
        return ratios * advantages
    clipped = jnp.clip(ratios, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratios * advantages, clipped * advantages)
