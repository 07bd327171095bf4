"""Packs many small arrays into a few, to pass them into and out of a compiled call.

A call costs some microseconds for each array, whatever its size. A training state has a hundred,
which travel as two vectors. What a step brings from the host travels as bytes.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.types import Array

Packed = list[Array]  # The floats, the whole numbers, and then each array that travels alone.

_LARGE = 2**14  # Elements. Copying an array this large would cost more than passing it.
_VECTOR_OF = {"float32": 0, "int32": 1, "uint32": 1}


def _vector_of(leaf: Any) -> int | None:
    return _VECTOR_OF.get(leaf.dtype.name) if leaf.size < _LARGE else None


def pack(tree: Any, library: Any = jnp) -> Packed:
    """Pass NumPy as `library` to pack on the host."""
    leaves = jax.tree.leaves(tree)
    vectors = [
        library.concatenate([x.astype(dtype).ravel() for x in leaves if _vector_of(x) == i])
        for i, dtype in enumerate((np.float32, np.int32))
    ]
    return vectors + [x for x in leaves if _vector_of(x) is None]


def unpack(template: Any, packed: Packed) -> Any:
    """The inverse of `pack`, given the tree's shapes and types. It works on NumPy arrays too."""
    large, starts = iter(packed[2:]), [0, 0]

    def take(leaf: Any) -> Array:
        if (i := _vector_of(leaf)) is None:
            return next(large)
        starts[i] += leaf.size
        return packed[i][starts[i] - leaf.size : starts[i]].astype(leaf.dtype).reshape(leaf.shape)

    return jax.tree.map(take, template)


def byte_size(template: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(template))


def to_bytes(tree: Any) -> bytes:
    """Serialise a tree on the host. Its leaves are bytes, or arrays of the template's types."""
    leaves = jax.tree.leaves(tree)
    try:
        return b"".join(leaves)  # One copy, which matters for a rollout of images.
    except TypeError:  # An environment's array may be strided.
        return b"".join([bytes(memoryview(leaf)) for leaf in leaves])


def as_words(tree: Any) -> Array:
    """`to_bytes` in a compiled call, as words of 32-bit types: XLA would compute each byte."""
    return jnp.concatenate([leaf.ravel().view(np.uint32) for leaf in jax.tree.leaves(tree)])


def from_bytes(template: Any, data: Array) -> Any:
    """Invert `to_bytes` or `as_words`, on host or device. Leading axes of `data` are kept."""
    *leading, _ = data.shape
    end = 0

    def take(leaf: Any) -> Array:
        nonlocal end
        start, end = end, end + math.prod(leaf.shape) * leaf.dtype.itemsize
        return data[..., start:end].view(leaf.dtype).reshape((*leading, *leaf.shape))

    return jax.tree.map(take, template)
