"""How an actor network's outputs become actions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.distributions.continuous import gaussian_parameters, squashed_gaussian
from trimtab.distributions.discrete import Categorical
from trimtab.types import Array

# Maps actions [B, A] to their values [B]. Given None, it returns all discrete actions' [B, N].
Q = Callable[[Array], Array]


class Actor(Protocol):
    def outputs(self, actions: int) -> int:
        """The width of the last layer, given the number of action dimensions or choices."""

    def mode(self, outputs: Array) -> Array:
        """The deterministic action [B, A]."""

    def sample(self, outputs: Array, key: Array) -> tuple[Array, Array]:
        """a ~ π [B, A], and log π(a) [B]."""

    def expected_value(self, outputs: Array, q: Q, key: Array) -> tuple[Array, Array]:
        """E q(a) and E log π(a) over a ~ π, each [B], with gradients for the outputs."""

    def cloning_errors(self, outputs: Array, actions: Array) -> Array:
        """How far the policy is from these actions [B, A]."""


class Reparameterized(NamedTuple):
    """Continuous actions. An expectation is estimated from one reparameterised sample."""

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

    def cloning_errors(self, outputs: Array, actions: Array) -> Array:
        return (self.mode(outputs) - actions) ** 2


class Discrete(NamedTuple):
    """Discrete actions: a softmax, whose expectations are exact sums, or if `greedy` the argmax."""

    greedy: bool

    def outputs(self, actions: int) -> int:
        return actions

    def _policy(self, outputs: Array) -> Categorical:
        return Categorical(jax.nn.log_softmax(outputs)[:, None])

    def mode(self, outputs: Array) -> Array:
        return outputs.argmax(1, keepdims=True).astype(jnp.float32)

    def sample(self, outputs: Array, key: Array) -> tuple[Array, Array]:
        if self.greedy:
            return self.mode(outputs), jnp.zeros(len(outputs), jnp.float32)
        actions = (policy := self._policy(outputs)).sample(key)
        return actions, policy.log_prob(actions)

    def expected_value(self, outputs: Array, q: Q, key: Array) -> tuple[Array, Array]:
        if self.greedy:
            actions, log_prob = self.sample(outputs, key)
            return q(actions), log_prob
        policy = self._policy(outputs)
        return policy.expect(q(None)[:, None]), -policy.entropy(key)

    def cloning_errors(self, outputs: Array, actions: Array) -> Array:
        return -self._policy(outputs).log_prob(actions)[:, None]


def _deterministic(outputs: Array, key: Array) -> tuple[Array, Array]:
    """It reports log π = 0."""
    return jnp.tanh(outputs), jnp.zeros(len(outputs), jnp.float32)


def _gaussian(outputs: Array, key: Array) -> tuple[Array, Array]:
    mean, log_sigma = gaussian_parameters(outputs)
    return squashed_gaussian(mean, log_sigma, backend.normal(key, mean.shape))


def choose(policy: str, discrete: bool) -> Actor:
    if discrete:
        return Discrete(greedy=policy == "greedy")
    return (
        Reparameterized(2, _gaussian)
        if policy == "gaussian"
        else Reparameterized(1, _deterministic)
    )
