"""Carries a pytree's many small arrays into and out of a compiled call as a few large ones.

A call costs some microseconds for each array, whatever its size, and a learner has a hundred.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.types import Array

_LARGE = 2**14  # Elements. Copying an array this large would cost more than passing it.


class Packed(NamedTuple):
    large: list[Array]
    small: dict[str, Array]  # One vector for each type.


def pack(tree: Any, library: ModuleType = jnp) -> Packed:
    """Pass NumPy as `library` to pack on the host."""
    large: list[Array] = []
    small: dict[str, list[Array]] = {}
    for leaf in jax.tree.leaves(tree):
        if leaf.size >= _LARGE:
            large.append(leaf)
        else:
            small.setdefault(leaf.dtype.name, []).append(leaf.ravel())
    return Packed(large, {dtype: library.concatenate(leaves) for dtype, leaves in small.items()})


def unpack(template: Any, packed: Packed) -> Any:
    """The inverse of `pack`, given the tree's shapes and types. It works on NumPy arrays too."""
    large, offsets = iter(packed.large), dict.fromkeys(packed.small, 0)

    def take(leaf: Any) -> Array:
        if leaf.size >= _LARGE:
            return next(large)
        start = offsets[leaf.dtype.name]
        offsets[leaf.dtype.name] += leaf.size
        return packed.small[leaf.dtype.name][start : start + leaf.size].reshape(leaf.shape)

    return jax.tree.map(take, template)


class Held:
    """A learner's state, as it stays on the device between calls."""

    packed: Packed

    def __init__(self, template: Any):
        self._template = template

    def put(self, state: Any) -> None:
        self.packed = jax.device_put(pack(state, np), may_alias=False)

    def get(self) -> Any:
        """A copy on the host."""
        return unpack(self._template, backend.to_numpy(self.packed))

    def peek(self) -> Any:
        """Like `get`, but the large arrays stay where they are."""
        small = backend.to_numpy(self.packed.small)
        return unpack(self._template, self.packed._replace(small=small))
