"""A sum tree, which samples indices in proportion to values and updates those in logarithmic time.

A node is always summed afresh from its children, in one order. So the tree is a function of its
leaves, and zeros after the last one change no draw.
"""

import jax.numpy as jnp

from trimtab.types import Array

Tree = tuple[Array, ...]  # The leaves, and each level of sums above them. The last is one node.
_CHILDREN = 16


def _total(children: Array) -> Array:
    while (half := children.shape[1] // 2) > 0:
        children = children[:, :half] + children[:, half:]
    return children[:, 0]


def _children(level: Array, nodes: Array) -> Array:
    return level.reshape(-1, _CHILDREN).at[nodes].get(mode="clip")


def build(leaves: Array) -> Tree:
    level = jnp.pad(leaves, (0, -len(leaves) % _CHILDREN))
    above = _total(level.reshape(-1, _CHILDREN))
    return (level, above) if len(above) == 1 else (level, *build(above))


def changed(tree: Tree, indices: Array, values: Array) -> Tree:
    """Set leaves. A repeated index takes its highest value, and one out of range is ignored."""
    levels = [tree[0].at[indices].set(0, mode="drop").at[indices].max(values, mode="drop")]
    for level in tree[1:]:
        indices = jnp.minimum(indices, len(levels[-1]) - 1) // _CHILDREN
        levels.append(level.at[indices].set(_total(_children(levels[-1], indices))))
    return tuple(levels)


def find(tree: Tree, shares: Array) -> Array:
    """The leaves [B] at which the running sum passes these shares [B] of the total."""
    nodes, left = jnp.zeros(len(shares), jnp.int32), shares * tree[-1][0]
    places = jnp.arange(_CHILDREN)[None]
    for level in reversed(tree[:-1]):
        children = _children(level, nodes)
        starts = jnp.pad(jnp.cumsum(children, axis=1)[:, :-1], ((0, 0), (1, 0)))
        # Rounding may put `left` beyond the last child, so an empty child is never chosen.
        chosen = jnp.where((starts <= left[:, None]) & (children > 0), places, 0).max(1)
        left = left - jnp.take_along_axis(starts, chosen[:, None], axis=1)[:, 0]
        nodes = nodes * _CHILDREN + chosen
    return nodes
