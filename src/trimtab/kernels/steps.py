"""Adam and the averaging of target networks, each as one call that changes a pytree in place."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from trimtab.kernels.calls import call
from trimtab.types import Array


def adam(params: Any, gradients: Any, state: Any, rate: Array) -> tuple[Any, Any]:
    """Take a step of `optax.scale_by_adam()` at this rate. Returns the params and the state."""
    count = optax.safe_increment(state.count)
    params, mu, nu = _change(
        "adam",
        (rate, count),
        gradients,
        (params, state.mu, state.nu),
        decay1=0.9,
        decay2=0.999,
        epsilon=1e-8,
    )
    return params, state._replace(count=count, mu=mu, nu=nu)


def incremental_update(params: Any, targets: Any, step: Array) -> Any:
    """As `optax.incremental_update`."""
    return _change("average", (step,), params, (targets,))[0]


def _change(
    handler: str, scalars: tuple[Array, ...], read: Any, changed: tuple[Any, ...], **attributes: Any
) -> list[Any]:
    """Calls a step of kernels/steps.h with trees that all have one structure."""
    leaves, structure = jax.tree.flatten(read)
    arguments = [jnp.asarray(scalar, jnp.float32) for scalar in scalars]
    expected: list[Array] = []
    in_place = {}
    for first, *others in zip(leaves, *map(jax.tree.leaves, changed), strict=True):
        arguments.append(first)
        for array in others:
            in_place[len(arguments)] = len(expected)
            arguments.append(array)
            expected.append(array)
    results = call(handler, arguments, expected, in_place, **attributes)
    return [jax.tree.unflatten(structure, results[i :: len(changed)]) for i in range(len(changed))]
