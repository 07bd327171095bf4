"""From stored observations to a network's inputs."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.networks.interface import Inputs
from trimtab.spaces import Part, Spaces
from trimtab.types import Array, Observations


def _floats(part: Part, values: Array) -> Array:
    values = values.astype(jnp.float32)
    return values if part.divisor == 1 else values / part.divisor


def flat_parts(spaces: Spaces, observations: Observations) -> dict[str, Array]:
    """The parts that a normaliser applies to, each [B, size]."""
    parts = (p for p in spaces.parts if p.kind == "vector" and p.name in observations)
    return {p.name: _floats(p, observations[p.name]).reshape(-1, p.features) for p in parts}


def to_inputs(parts: Sequence[Part], observations: Observations, flat: dict[str, Array]) -> Inputs:
    """Join `flat_parts`, normalised or not, with the one-hot parts and the images."""
    batch = len(observations[parts[0].name])
    columns, images = [jnp.zeros((batch, 0), jnp.float32)], {}
    for part in parts:
        values = observations[part.name]
        if part.kind == "vector":
            columns.append(flat[part.name])
        elif part.kind == "discrete":
            index = values.reshape(batch, -1) - np.array([part.starts], np.int32)
            columns += [
                jax.nn.one_hot(index[:, i], n, dtype=jnp.float32) for i, n in enumerate(part.counts)
            ]
        elif part.kind == "image":
            image = _floats(part, values).transpose(part.image_axes)
            images[part.name] = image.reshape(*image.shape[:3], -1)
    return Inputs(jnp.concatenate(columns, axis=1), images)
