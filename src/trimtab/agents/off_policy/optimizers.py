"""Gradient steps. Every optimiser keeps its moments in Adam's state structure."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from trimtab.agents.off_policy.model import Model
from trimtab.kernels import steps
from trimtab.types import Array

_ADAM = optax.scale_by_adam()
_RMSPROP_DECAY = 0.95
init = _ADAM.init


def descend(model: Model, params: Any, gradients: Any, state: Any, rate: Array) -> tuple[Any, Any]:
    config = model.config
    if config.optimizer == "adam" and model.networks.native:
        return steps.adam(params, gradients, state, rate)
    if config.optimizer == "adam":
        directions, state = _ADAM.update(gradients, state)
    else:
        state, spreads = _MOMENTS[config.optimizer](gradients, state)
        state = state._replace(count=optax.safe_increment(state.count))
        directions = jax.tree.map(
            lambda g, spread: g * jax.lax.rsqrt(spread + config.optimizer_epsilon),
            gradients,
            spreads,
        )
    return optax.tree.add_scale(params, -rate, directions), state


def _centred_rmsprop(gradients: Any, state: Any) -> tuple[Any, Any]:
    """DQN's RMSProp, which divides the step by the gradient's running standard deviation."""
    mu = optax.tree.update_moment(gradients, state.mu, _RMSPROP_DECAY, 1)
    nu = optax.tree.update_moment(gradients, state.nu, _RMSPROP_DECAY, 2)
    variances = jax.tree.map(lambda mu, nu: jnp.maximum(nu - mu**2, 0), mu, nu)
    return state._replace(mu=mu, nu=nu), variances


def _adagrad(gradients: Any, state: Any) -> tuple[Any, Any]:
    nu = jax.tree.map(lambda nu, g: nu + g**2, state.nu, gradients)
    return state._replace(nu=nu), nu


_MOMENTS = {"rmsprop": _centred_rmsprop, "adagrad": _adagrad}
