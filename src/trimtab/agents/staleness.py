"""Keeps past weights, to simulate the stale gradients of asynchronous workers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab.types import Array


class Past(NamedTuple):
    params: Any  # Each array's first axis is a ring buffer, as long as the lag.
    oldest: Array


def init(params: Any, lag: int) -> Past | None:
    if not lag:
        return None
    return Past(jax.tree.map(lambda x: jnp.stack([x] * lag), params), jnp.int32(0))


def exchanged(past: Past | None, params: Any) -> tuple[Any, Past | None]:
    """Return the oldest params, and the ring buffer with `params` in their place."""
    if past is None:
        return params, None
    rings, i = past
    lag = len(jax.tree.leaves(rings)[0])
    newer = jax.tree.map(lambda ring, x: ring.at[i].set(x), rings, params)
    return jax.tree.map(lambda ring: ring[i], rings), Past(newer, (i + 1) % lag)
