"""Action distributions and noise, as functions of arrays. Actions lie in [-1, 1]."""

import math

import jax
import jax.numpy as jnp

from trimtab.types import Array

LOG_SIGMA_RANGE = (-20.0, 2.0)


def gaussian_parameters(outputs: Array) -> tuple[Array, Array]:
    """A network's outputs [B, 2A] as the mean and log σ before the tanh, each [B, A]."""
    mean, log_sigma = jnp.split(outputs, 2, axis=1)
    return mean, jnp.clip(log_sigma, *LOG_SIGMA_RANGE)


def squashed_gaussian(mean: Array, log_sigma: Array, noise: Array) -> tuple[Array, Array]:
    """The action tanh(mean + σ·noise) [B, A] and its log-density [B]."""
    assert mean.shape == log_sigma.shape == noise.shape
    raw = mean + jnp.exp(log_sigma) * noise
    log_density = -0.5 * noise**2 - log_sigma - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh²), in a form that stays finite where the tanh rounds to ±1.
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), (log_density - log_slope).sum(axis=1)


def smooth(actions: Array, noise: Array, sigma: float, clip: float) -> Array:
    """Target policy smoothing of actions [B, A] with standard normal noise [B, A]."""
    assert actions.shape == noise.shape
    return jnp.clip(actions + jnp.clip(sigma * noise, -clip, clip), -1, 1)


def ornstein_uhlenbeck(previous: Array, noise: Array, theta: float, sigma: float) -> Array:
    """One step [E, A] of the process with mean zero."""
    return previous - theta * previous + sigma * noise
