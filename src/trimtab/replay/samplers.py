"""Which transitions of the replay buffer an update sees."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trimtab.replay import ring
from trimtab.replay.ring import Batch, Replay
from trimtab.spaces import Spaces
from trimtab.types import Array


class Sampler(Protocol):
    def sample(self, replay: Replay, key: Array) -> Batch:
        """A batch with its indices and, if transitions count unequally, their weights."""

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        """Take in the absolute TD errors [B] that the update found on that batch."""


class Uniform(NamedTuple):
    """Every held transition is equally likely, with replacement."""

    spaces: Spaces
    size: int
    n_step: int
    gamma: Array
    n_step_age: int = 0

    def sample(self, replay: Replay, key: Array) -> Batch:
        ends = jnp.cumsum(ring.sizes(self.spaces, replay))
        # A third of `randint`'s work. At a million transitions, chances differ by 0.02% at most.
        bits = jax.random.bits(key, (self.size,), jnp.uint32)
        drawn = (bits % ends[-1].astype(jnp.uint32)).astype(jnp.int32)
        envs = jnp.searchsorted(ends, drawn, side="right", method="compare_all")
        positions = replay.count[envs] - (ends[envs] - drawn)
        returns = self.n_step, self.gamma, self.n_step_age
        return ring.gather(self.spaces, replay, positions, envs, *returns)

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        return replay
