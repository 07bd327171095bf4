"""Independent distributions over the parts of one action."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from trimtab import backend
from trimtab.distributions.interface import Distribution
from trimtab.types import Array


class Product(NamedTuple):
    parts: tuple[Distribution, ...]
    starts: Sequence[int]  # The column at which each part's draws begin, from the second on.

    def _with_keys(self, key: Array) -> "zip[tuple[Distribution, Array]]":
        return zip(self.parts, backend.split(key, len(self.parts)), strict=True)

    def sample(self, key: Array) -> Array:
        return jnp.concatenate([part.sample(key) for part, key in self._with_keys(key)], axis=1)

    def mode(self) -> Array:
        return jnp.concatenate([part.mode() for part in self.parts], axis=1)

    def log_prob(self, draws: Array) -> Array:
        pairs = zip(self.parts, jnp.split(draws, self.starts, axis=1), strict=True)
        return sum(part.log_prob(own) for part, own in pairs)

    def entropy(self, key: Array) -> Array:
        return sum(part.entropy(key) for part, key in self._with_keys(key))

    def kl(self, other: "Product") -> Array:
        return sum(ours.kl(theirs) for ours, theirs in zip(self.parts, other.parts, strict=True))
