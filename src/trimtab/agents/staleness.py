"""Past weights, at which a gradient is taken as an asynchronous worker's would have been."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab.types import Array


class Past(NamedTuple):
    params: Any  # Each array has a first axis as long as the lag, which is a ring.
    oldest: Array


def init(params: Any, lag: int) -> Past | None:
    if not lag:
        return None
    return Past(jax.tree.map(lambda x: jnp.stack([x] * lag), params), jnp.int32(0))


def exchanged(past: Past | None, params: Any) -> tuple[Any, Past | None]:
    """The params of a lag ago, and the past with these in their place."""
    if past is None:
        return params, None
    rings, i = past
    lag = len(jax.tree.leaves(rings)[0])
    newer = jax.tree.map(lambda ring, x: ring.at[i].set(x), rings, params)
    return jax.tree.map(lambda ring: ring[i], rings), Past(newer, (i + 1) % lag)
