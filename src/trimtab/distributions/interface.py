"""What every action distribution offers."""

from typing import Protocol, Self

from trimtab.types import Array


class Distribution(Protocol):
    """B distributions over draws [B, A] in float32.

    A continuous draw is unbounded, and a discrete one is an index counted from 0.
    """

    def sample(self, key: Array) -> Array: ...

    def mode(self) -> Array:
        """The draw behind the deterministic action."""

    def log_prob(self, draws: Array) -> Array:
        """[B]"""

    def entropy(self, key: Array) -> Array:
        """The entropy [B]. Distributions with no closed form use the key to estimate it."""

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other) [B]."""
