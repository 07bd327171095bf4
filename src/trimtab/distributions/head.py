"""From a network's outputs to the distribution that the settings choose."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.action_spaces import ActionBox, ActionGrid, Actions, ActionTree, leaves
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.distributions.continuous import (
    LOG_SIGMA_RANGE,
    FullGaussian,
    Gaussian,
    GaussianMixture,
    SquashedGaussian,
)
from trimtab.distributions.discrete import Categorical, LogisticMixture
from trimtab.distributions.interface import Distribution
from trimtab.distributions.product import Product
from trimtab.errors import UsageError
from trimtab.types import Array

_DISCRETE: tuple[str, ...] = ("categorical", "logistic_mixture")
_CONTINUOUS: tuple[str, ...] = (
    "gaussian",
    "squashed_gaussian",
    "full_gaussian",
    "gaussian_mixture",
)
MOST_LOGITS = 2**16


class Head:
    """Reads a vector of `locations` numbers followed by `spreads` numbers.

    Locations are logits, means, or a mixture's logits followed by its means. Spreads give σ, and
    then a Cholesky factor's entries below the diagonal. All zeros is a sound first policy.
    """

    def __init__(self, config: OnPolicyConfig, space: ActionBox | ActionGrid):
        self._config, self.size = config, space.size
        self.counts = space.counts if isinstance(space, ActionGrid) else ()
        self.name = _choose(config.distribution, space)
        size = self.size
        self.components = k = config.mixture_components if self.name.endswith("mixture") else 1
        self.locations, self.spreads = {
            "categorical": (sum(self.counts), 0),
            "logistic_mixture": (2 * size * k, size * k),
            "gaussian": (size, size),
            "squashed_gaussian": (size, size),
            "full_gaussian": (size, size * (size + 1) // 2),
            "gaussian_mixture": (k + k * size, k * size),
        }[self.name]
        # Components start spread across [-1, 1], since identical ones would stay identical.
        self.offsets = np.linspace(-1, 1, 2 * k + 1, dtype=np.float32)[1::2]

    def _log_sigma(self, spreads: Array) -> Array:
        first = self._config.initial_sigma / self.components
        if self._config.sigma_function == "exp":
            return jnp.clip(spreads + math.log(first), *LOG_SIGMA_RANGE)
        shifted = jnp.maximum(spreads + math.log(math.expm1(first)), LOG_SIGMA_RANGE[0])
        return jnp.log(jax.nn.softplus(shifted))

    def distribution(self, parameters: Array) -> Distribution:
        """Parameters [B, locations + spreads]."""
        size, k = self.size, self.components
        locations, spreads = jnp.split(parameters, [self.locations], axis=1)
        match self.name:
            case "categorical":
                return Categorical.from_logits(locations, self.counts)
            case "gaussian":
                return Gaussian(locations, self._log_sigma(spreads))
            case "squashed_gaussian":
                return SquashedGaussian(Gaussian(locations, self._log_sigma(spreads)))
            case "full_gaussian":
                rows, columns = np.tril_indices(size, -1)
                unit = jnp.tile(jnp.eye(size, dtype=jnp.float32), (len(spreads), 1, 1))
                sigma = jnp.exp(self._log_sigma(spreads[:, :size]))
                return FullGaussian(
                    locations, sigma[..., None] * unit.at[:, rows, columns].set(spreads[:, size:])
                )
            case "gaussian_mixture":
                means = locations[:, k:].reshape(-1, k, size) + self.offsets[None, :, None]
                components = Gaussian(means, self._log_sigma(spreads).reshape(-1, k, size))
                return GaussianMixture(jax.nn.log_softmax(locations[:, :k]), components)
        logits, means = (x.reshape(-1, size, k) for x in jnp.split(locations, 2, axis=1))
        half = np.array(self.counts, np.float32)[None, :, None] / 2  # From [-1, 1] to indices.
        return LogisticMixture(
            jax.nn.log_softmax(logits),
            half * (means + self.offsets[None, None] + 1) - 0.5,
            half * jnp.exp(self._log_sigma(spreads)).reshape(-1, size, k),
            self.counts,
        )

    def action(self, draws: Array) -> Array:
        """Turn samples into actions. The action space later clips them to its bounds."""
        return jnp.tanh(draws) if self.name == "squashed_gaussian" else draws

    def draws_for(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `action`, on the host."""
        squashed = self.name == "squashed_gaussian"
        return np.arctanh(actions.clip(-0.999999, 0.999999)) if squashed else actions


class Heads:
    """A `Head` for each part of a Dict or Tuple. All the locations come before all the spreads."""

    def __init__(self, heads: Sequence[Head]):
        self.heads = heads
        self.locations = sum(head.locations for head in heads)
        self.spreads = sum(head.spreads for head in heads)
        self._starts = np.cumsum([head.size for head in heads])[:-1].tolist()

    def distribution(self, parameters: Array) -> Distribution:
        widths = [head.locations for head in self.heads] + [head.spreads for head in self.heads]
        pieces, number = jnp.split(parameters, np.cumsum(widths)[:-1], axis=1), len(self.heads)
        own = (jnp.concatenate(pieces[i::number], axis=1) for i in range(number))
        parts = (head.distribution(x) for head, x in zip(self.heads, own, strict=True))
        return Product(tuple(parts), self._starts)

    def action(self, draws: Array) -> Array:
        pairs = zip(self.heads, jnp.split(draws, self._starts, axis=1), strict=True)
        return jnp.concatenate([head.action(own) for head, own in pairs], axis=1)

    def draws_for(self, actions: np.ndarray) -> np.ndarray:
        pairs = zip(self.heads, np.split(actions, self._starts, axis=1), strict=True)
        return np.hstack([head.draws_for(own) for head, own in pairs])


def head_for(config: OnPolicyConfig, space: Actions) -> Head | Heads:
    """With several parts, `distribution` applies to those it fits. It must fit at least one."""
    if not isinstance(space, ActionTree):
        return Head(config, space)
    parts = [part for _, part in leaves(space)]
    fits = [isinstance(part, ActionBox) == (config.distribution in _CONTINUOUS) for part in parts]
    usual = config._unchecked({"distribution": None}) if any(fits) else config
    return Heads([Head(config if fit else usual, p) for p, fit in zip(parts, fits, strict=True)])


def _choose(wanted: str | None, space: ActionBox | ActionGrid) -> str:
    if isinstance(space, ActionBox):
        kind, fitting, name = "continuous", _CONTINUOUS, wanted or "gaussian"
    else:
        kind, fitting = "discrete", _DISCRETE
        name = wanted or ("logistic_mixture" if space.kind == "ordered" else "categorical")
        if name == "categorical" and space.size * max(space.counts) > MOST_LOGITS:
            raise UsageError(
                f"A categorical policy may have {MOST_LOGITS:,} logits, and these actions need "
                "more. If their values are ordered, set distribution='logistic_mixture'."
            )
    if name not in fitting:
        raise UsageError(
            f"distribution={name!r} does not fit {kind} actions. Choose from {', '.join(fitting)}."
        )
    return name
