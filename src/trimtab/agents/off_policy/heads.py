"""How a critic network's outputs become a value and a loss."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.agents.off_policy import losses
from trimtab.types import Array

# Normalised returns reach 4 at the most. See `normalization.reward_divisor`.
VALUE_RANGE = 5.0
TARGET_SIGMA = 0.75  # In bins, as Farebrother et al. 2024 recommend.


class Head(Protocol):
    @property
    def outputs(self) -> int:
        """The width of the network's last layer."""

    def value(self, outputs: Array) -> Array:
        """The value [B] that the outputs predict."""

    def loss(self, outputs: Array, targets: Array) -> Array:
        """The loss of each transition [B], with the targets [B] held constant."""


class Scalar(NamedTuple):
    huber: bool
    outputs: int = 1

    def value(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def loss(self, outputs: Array, targets: Array) -> Array:
        return (losses.huber if self.huber else losses.squared_error)(outputs[:, 0], targets)


class Categorical(NamedTuple):
    """The outputs are logits of evenly spaced values. A target is a narrow Gaussian over those."""

    outputs: int
    reward_scale: float

    def _values(self) -> Array:
        return np.linspace(-1, 1, self.outputs, dtype=np.float32)[None] * self._reach()

    def _reach(self) -> float:
        return VALUE_RANGE * self.reward_scale

    def value(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * self._values()).sum(1)

    def loss(self, outputs: Array, targets: Array) -> Array:
        reach = self._reach()
        targets = jnp.clip(jax.lax.stop_gradient(targets), -reach, reach)
        distances = (self._values() - targets[:, None]) * ((self.outputs - 1) / (2 * reach))
        # The density has a floor of e⁻³⁰, since smaller numbers would make gradients denormal.
        density = backend.once(jnp.exp(-jnp.minimum(0.5 * (distances / TARGET_SIGMA) ** 2, 30)))
        return -(density * jax.nn.log_softmax(outputs)).sum(1) / density.sum(1)
