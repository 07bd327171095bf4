"""Prioritised replay (Schaul et al. 2016): transitions with large errors are drawn more often."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.replay import ring, sum_tree
from trimtab.replay.ring import Batch, Priorities, Replay
from trimtab.replay.samplers import Drawn, Uniform
from trimtab.spaces import Spaces
from trimtab.types import Array


def restored(replay: Replay, leaves: Array, peak: Array) -> Replay:
    """Replay with these priorities for its first rows, in row-major order, and 0 for the rest."""
    leaves = jnp.pad(leaves, (0, replay.steps.rewards.size - len(leaves)))
    return replay._replace(priorities=Priorities(sum_tree.build(leaves), jnp.float32(peak)))


def _leaves(replay: Replay, positions: Array, envs: Array) -> Array:
    rows, size = replay.steps.rewards.shape
    return positions % rows * size + envs


def stored(spaces: Spaces, replay: Replay, valid: Array) -> Replay:
    """Give the newly stored steps [T, E] the highest priority so far, and those they evicted 0."""
    assert replay.priorities is not None
    (tree, peak), envs = replay.priorities, jnp.arange(valid.shape[1])[None]
    positions = replay.count[None] - jnp.cumsum(valid[::-1], axis=0, dtype=jnp.int32)[::-1]
    both = jnp.stack([positions, positions + ring.spare_rows(spaces)])
    leaves = jnp.where(valid[None], _leaves(replay, both, envs[None]), len(tree[0]))
    values = jnp.stack([jnp.full(valid.shape, peak), jnp.zeros(valid.shape, jnp.float32)])
    tree = sum_tree.changed(tree, leaves.ravel(), values.ravel())
    return replay._replace(priorities=Priorities(tree, peak))


class Prioritized(NamedTuple):
    """P ∝ max(|δ|, floor)^exponent. A loss's weight is P^−β, divided by the batch's largest."""

    uniform: Uniform  # It sets the batch size, and gathers the n-step returns.
    exponent: Array
    floor: Array
    correction: Array  # β at the start.
    correction_steps: Array  # The steps over which β rises to 1.

    def draw(self, replay: Replay, key: Array) -> Drawn:
        assert replay.priorities is not None
        tree, uniform = replay.priorities.tree, self.uniform
        leaves = sum_tree.find(tree, jax.random.uniform(key, (uniform.size,), jnp.float32))
        length, size = replay.steps.rewards.shape
        rows, envs = jnp.divmod(leaves, size)
        newest = replay.count[envs] - 1
        positions, weights = newest - (newest - rows) % length, None
        if not backend.is_off(self.correction):
            left = jnp.maximum(1 - replay.count.sum() / self.correction_steps, 0)
            priorities = tree[0][leaves]
            weights = (priorities.min() / priorities) ** (1 - left * (1 - self.correction))
        taken = ring.taken(replay, positions, envs, uniform.n_step, uniform.n_step_age)
        return Drawn(positions, envs, taken, weights)

    def sample(self, replay: Replay, key: Array) -> Batch:
        return self.uniform.gather(replay, self.draw(replay, key))

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        assert replay.priorities is not None
        tree, peak = replay.priorities
        priorities = jnp.maximum(errors, self.floor) ** self.exponent
        tree = sum_tree.changed(tree, _leaves(replay, *batch.indices), priorities)
        return replay._replace(priorities=Priorities(tree, jnp.maximum(peak, priorities.max())))
