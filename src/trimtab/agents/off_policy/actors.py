"""How an actor network's outputs become actions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax.numpy as jnp

from trimtab import backend
from trimtab.distributions.continuous import gaussian_parameters, squashed_gaussian
from trimtab.types import Array

Q = Callable[[Array], Array]  # Actions [B, A] → values [B]


class Actor(Protocol):
    def outputs(self, actions: int) -> int:
        """The width of the network's last layer."""

    def mode(self, outputs: Array) -> Array:
        """The deterministic action [B, A]."""

    def sample(self, outputs: Array, key: Array) -> tuple[Array, Array]:
        """a ~ π [B, A], and log π(a) [B]."""

    def expected_value(self, outputs: Array, q: Q, key: Array) -> tuple[Array, Array]:
        """E q(a) and E log π(a) over a ~ π, each [B], with gradients for the outputs."""


class Reparameterized(NamedTuple):
    """Continuous actions. An expectation is estimated from one draw, which gradients pass."""

    outputs_per_action: int
    draw: Callable[[Array, Array], tuple[Array, Array]]

    def outputs(self, actions: int) -> int:
        return self.outputs_per_action * actions

    def mode(self, outputs: Array) -> Array:
        return jnp.tanh(outputs[:, : outputs.shape[1] // self.outputs_per_action])

    def sample(self, outputs: Array, key: Array) -> tuple[Array, Array]:
        return self.draw(outputs, key)

    def expected_value(self, outputs: Array, q: Q, key: Array) -> tuple[Array, Array]:
        actions, log_prob = self.draw(outputs, key)
        return q(actions), log_prob


def _deterministic(outputs: Array, key: Array) -> tuple[Array, Array]:
    """It reports log π = 0."""
    return jnp.tanh(outputs), jnp.zeros(len(outputs), jnp.float32)


def _gaussian(outputs: Array, key: Array) -> tuple[Array, Array]:
    mean, log_sigma = gaussian_parameters(outputs)
    return squashed_gaussian(mean, log_sigma, backend.normal(key, mean.shape))


ACTORS: dict[str, Actor] = {
    "deterministic": Reparameterized(1, _deterministic),
    "gaussian": Reparameterized(2, _gaussian),
}
