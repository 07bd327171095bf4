"""Gaussians and their relatives."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.types import Array

LOG_SIGMA_RANGE = (-20.0, 2.0)
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def gaussian_parameters(outputs: Array) -> tuple[Array, Array]:
    """A network's outputs [B, 2A] as the mean and log σ before the tanh, each [B, A]."""
    mean, log_sigma = jnp.split(outputs, 2, axis=1)
    return mean, jnp.clip(log_sigma, *LOG_SIGMA_RANGE)


def _log_density(noise: Array, log_sigma: Array) -> Array:
    return -0.5 * noise**2 - log_sigma - _LOG_ROOT_TAU


def _log_slope(raw: Array) -> Array:
    """log(1 − tanh²), in a form that stays finite where the tanh rounds to ±1."""
    # Without softplus, whose log1p XLA does not vectorise on a CPU.
    return 2 * (math.log(2) - jnp.abs(raw) - jnp.log(1 + jnp.exp(-2 * jnp.abs(raw))))


def squashed_gaussian(mean: Array, log_sigma: Array, noise: Array) -> tuple[Array, Array]:
    """The action tanh(mean + σ·noise) [B, A] and its log-density [B]."""
    assert mean.shape == log_sigma.shape == noise.shape
    shape = mean.shape
    mean, log_sigma, noise = mean.ravel(), log_sigma.ravel(), noise.ravel()  # For XLA to vectorise.
    raw = mean + jnp.exp(log_sigma) * noise
    log_densities = _log_density(noise, log_sigma) - _log_slope(raw)
    return jnp.tanh(raw).reshape(shape), log_densities.reshape(shape).sum(axis=1)


class Gaussian(NamedTuple):
    """Independent dimensions along the last axis."""

    mean: Array
    log_sigma: Array

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape, jnp.float32)
        return self.mean + jnp.exp(self.log_sigma) * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, draws: Array) -> Array:
        return _log_density((draws - self.mean) * jnp.exp(-self.log_sigma), self.log_sigma).sum(-1)

    def entropy(self, key: Array) -> Array:
        return (self.log_sigma + _LOG_ROOT_TAU + 0.5).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        shrink = self.log_sigma - other.log_sigma
        shift = (self.mean - other.mean) * jnp.exp(-other.log_sigma)
        return (0.5 * (jnp.expm1(2 * shrink) + shift**2) - shrink).sum(-1)


class SquashedGaussian(NamedTuple):
    """The action is the tanh of a draw. Densities are the action's, computed from the draw."""

    base: Gaussian

    def sample(self, key: Array) -> Array:
        return self.base.sample(key)

    def mode(self) -> Array:
        return self.base.mean

    def log_prob(self, draws: Array) -> Array:
        return self.base.log_prob(draws) - _log_slope(draws).sum(-1)

    def entropy(self, key: Array) -> Array:
        """An unbiased estimate, from one reparameterised draw."""
        return self.base.entropy(key) + _log_slope(self.base.sample(key)).sum(-1)

    def kl(self, other: "SquashedGaussian") -> Array:
        return self.base.kl(other.base)


class FullGaussian(NamedTuple):
    mean: Array  # [B, A]
    cholesky: Array  # [B, A, A], lower triangular with a positive diagonal.

    def _whiten(self, columns: Array) -> Array:
        return jax.vmap(backend.solve)(self.cholesky, columns)

    def _log_diagonal(self) -> Array:
        return jnp.log(jnp.diagonal(self.cholesky, axis1=1, axis2=2))

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape, jnp.float32)
        return self.mean + (self.cholesky * noise[:, None]).sum(2)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, draws: Array) -> Array:
        noise = self._whiten((draws - self.mean)[..., None])[..., 0]
        return _log_density(noise, self._log_diagonal()).sum(1)

    def entropy(self, key: Array) -> Array:
        return (self._log_diagonal() + _LOG_ROOT_TAU + 0.5).sum(1)

    def kl(self, other: "FullGaussian") -> Array:
        shift = (self.mean - other.mean)[..., None]
        whitened = other._whiten(jnp.concatenate([self.cholesky, shift], axis=2))
        shrink = self._log_diagonal() - other._log_diagonal()
        return (0.5 * ((whitened**2).sum(2) - 1) - shrink).sum(1)


class GaussianMixture(NamedTuple):
    log_weights: Array  # [B, K]
    components: Gaussian  # [B, K, A]

    def _of(self, chosen: Array, values: Array) -> Array:
        return jnp.take_along_axis(values, chosen[:, None, None], axis=1)[:, 0]

    def sample(self, key: Array) -> Array:
        choice_key, noise_key = backend.split(key, 2)
        chosen = jax.random.categorical(choice_key, self.log_weights)
        return self._of(chosen, self.components.sample(noise_key))

    def mode(self) -> Array:
        """The heaviest component's mean."""
        return self._of(self.log_weights.argmax(1), self.components.mean)

    def log_prob(self, draws: Array) -> Array:
        return jax.nn.logsumexp(self.log_weights + self.components.log_prob(draws[:, None]), axis=1)

    def entropy(self, key: Array) -> Array:
        """An unbiased estimate, from one reparameterised draw of every component."""
        log_probs = jax.vmap(self.log_prob, 1, 1)(self.components.sample(key))
        return -(jnp.exp(self.log_weights) * log_probs).sum(1)

    def kl(self, other: "GaussianMixture") -> Array:
        """An upper bound: the KL of the joint distributions of component and sample."""
        terms = self.log_weights - other.log_weights + self.components.kl(other.components)
        return (jnp.exp(self.log_weights) * terms).sum(1)
