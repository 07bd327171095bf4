"""Distributions over A whole numbers, independent of each other. Element i has counts[i] values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.types import Array

_IMPOSSIBLE = -1e9  # A log-probability that gives 0, without the NaN of 0 · ∞ in gradients.
MOST_GROUPS = 256


def masked(logits: Array, mask: Array | None) -> Array:
    """Give logits or values [B, N] zero probability and zero gradient where the mask is 0."""
    return logits if mask is None else jnp.where(mask, logits, _IMPOSSIBLE)


def uniform_choice(shares: Array, mask: Array) -> Array:
    """Turn uniform numbers [B] in [0, 1] into uniform indices [B] that the mask [B, N] allows."""
    ranks = jnp.cumsum(mask, axis=1, dtype=jnp.int32)
    wanted = jnp.minimum((shares * ranks[:, -1]).astype(jnp.int32) + 1, ranks[:, -1])
    return (ranks < wanted[:, None]).sum(1).astype(jnp.float32)


def padded_columns(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The columns [A, max(counts)] of each element's logits, and which of them are not padding."""
    sizes, values = np.array(counts)[:, None], np.arange(max(counts))[None]
    return np.cumsum(sizes, axis=0) - sizes + np.minimum(values, sizes - 1), values < sizes


class Categorical(NamedTuple):
    log_probs: Array  # [B, A, max(counts)]

    @classmethod
    def from_logits(cls, logits: Array, counts: tuple[int, ...]) -> "Categorical":
        """Logits [B, sum(counts)], element after element."""
        if len(set(counts)) == 1:
            return cls(jax.nn.log_softmax(logits.reshape(-1, len(counts), counts[0])))
        columns, real = padded_columns(counts)
        return cls(jax.nn.log_softmax(jnp.where(real[None], logits[:, columns], _IMPOSSIBLE)))

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.log_probs).astype(jnp.float32)

    def mode(self) -> Array:
        return self.log_probs.argmax(2).astype(jnp.float32)

    def log_prob(self, draws: Array) -> Array:
        chosen = draws[..., None] == jnp.arange(self.log_probs.shape[2])[None, None]
        return jnp.where(chosen, self.log_probs, 0).sum((1, 2))

    def expect(self, values: Array) -> Array:
        """Σ p · values [B], over all elements."""
        return (jnp.exp(self.log_probs) * values).sum((1, 2))

    def entropy(self, key: Array) -> Array:
        return -self.expect(self.log_probs)

    def kl(self, other: "Categorical") -> Array:
        return self.expect(self.log_probs - other.log_probs)


class LogisticMixture(NamedTuple):
    """A mixture of logistics for each element, rounded. The end values take the tails.

    Entropy and divergence are exact for up to `MOST_GROUPS` values. With more, neighbours are
    grouped and count as equally likely.
    """

    log_weights: Array  # [B, A, K]
    means: Array  # [B, A, K], in units of the index, as the scales are.
    scales: Array
    counts: tuple[int, ...]

    def _inside(self, values: Array) -> Array:
        return jnp.clip(jnp.round(values), 0, np.array([self.counts], np.float32) - 1)

    def _of(self, chosen: Array, values: Array) -> Array:
        return jnp.take_along_axis(values, chosen[..., None], axis=2)[..., 0]

    def _log_mass(self, first: Array, last: Array) -> Array:
        """log P(first ≤ a ≤ last) [B, A, N], for ranges [B or 1, A, N]."""
        means, scales = self.means[:, :, None], self.scales[:, :, None]
        first, last = first[..., None], last[..., None]
        has_low, has_high = first > 0, last < np.reshape(self.counts, (1, -1, 1, 1)) - 1
        # σ(high) − σ(low) = σ(high) σ(−low) (1 − exp(low − high)), which avoids cancellation.
        log_masses = (
            jnp.where(has_high, jax.nn.log_sigmoid((last + 0.5 - means) / scales), 0)
            + jnp.where(has_low, jax.nn.log_sigmoid((means - first + 0.5) / scales), 0)
            + jnp.where(has_low & has_high, jnp.log(-jnp.expm1((first - last - 1) / scales)), 0)
        )
        return jax.nn.logsumexp(self.log_weights[:, :, None] + log_masses, axis=3)

    def _grouped(self) -> tuple[Categorical, np.ndarray]:
        """The distribution over groups of values, and the groups' sizes [1, A, N]."""
        number = min(max(self.counts), MOST_GROUPS)
        # The end values hold the tails, so each is a group of its own.
        edges = np.array(
            [[[0, *np.linspace(1, max(n - 1, 1), number - 1).round(), n] for n in self.counts]]
        )
        first, sizes = edges[..., :-1], np.diff(edges)
        widths = np.maximum(sizes, 1)
        log_masses = self._log_mass(first, first + widths - 1)
        return Categorical(jnp.where(sizes > 0, log_masses, _IMPOSSIBLE)), widths

    def sample(self, key: Array) -> Array:
        choice_key, noise_key = backend.split(key, 2)
        chosen = jax.random.categorical(choice_key, self.log_weights)
        noise = jax.random.logistic(noise_key, chosen.shape, jnp.float32)
        return self._inside(self._of(chosen, self.means) + self._of(chosen, self.scales) * noise)

    def mode(self) -> Array:
        """The value nearest to the heaviest component's mean."""
        return self._inside(self._of(self.log_weights.argmax(2), self.means))

    def log_prob(self, draws: Array) -> Array:
        return self._log_mass(draws[..., None], draws[..., None]).sum((1, 2))

    def entropy(self, key: Array) -> Array:
        groups, sizes = self._grouped()
        return groups.expect(np.log(sizes) - groups.log_probs)

    def kl(self, other: "LogisticMixture") -> Array:
        return self._grouped()[0].kl(other._grouped()[0])
