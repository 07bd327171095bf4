"""Which transitions of the replay buffer an update sees."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.replay import ring
from trimtab.replay.ring import Batch, Replay
from trimtab.spaces import Spaces
from trimtab.types import Array


class Sampler(Protocol):
    def sample(self, replay: Replay, key: Array) -> Batch:
        """A batch with its indices and, if transitions count unequally, their weights."""

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        """Take in the absolute TD errors [B] that the update found on that batch."""


class Drawn(NamedTuple):
    """Where a batch's transitions are."""

    positions: Array  # [B]
    envs: Array  # [B]
    taken: Array  # [B, n] A mask of the steps that each n-step transition spans.
    weights: Array = None  # [B]


class Uniform(NamedTuple):
    """Every held transition is equally likely, with replacement."""

    spaces: Spaces
    size: int
    n_step: int
    gamma: Array
    n_step_age: int = 0

    def draw(self, replay: Replay, key: Array) -> Drawn:
        ends = jnp.cumsum(ring.sizes(self.spaces, replay))
        # A modulo is a third of `randint`'s work, with a bias of 0.02% at a million transitions.
        bits = jax.random.bits(key, (self.size,), jnp.uint32)
        drawn = (bits % ends[-1].astype(jnp.uint32)).astype(jnp.int32)
        envs = jnp.searchsorted(ends, drawn, side="right", method="compare_all")
        positions = replay.count[envs] - (ends[envs] - drawn)
        taken = ring.taken(replay, positions, envs, self.n_step, self.n_step_age)
        return Drawn(positions, envs, taken)

    def gather(self, replay: Replay, drawn: Drawn) -> Batch:
        batch = ring.gather(self.spaces, replay, *drawn[:3], self.gamma)
        return batch._replace(weights=drawn.weights)

    def sample(self, replay: Replay, key: Array) -> Batch:
        return self.gather(replay, self.draw(replay, key))

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        return replay


class WithDemonstrations(NamedTuple):
    """The agent's own transitions, if it samples any, and then the demonstrated ones."""

    own: Sampler | None
    shown: Uniform

    def sample(self, replay: Replay, key: Array) -> Batch:
        assert replay.shown is not None
        own_key, shown_key = backend.split(key, 2)
        shown = self.shown.sample(replay.shown, shown_key)._replace(indices=None)
        if self.own is None:
            return shown
        own = self.own.sample(replay, own_key)
        if own.weights is not None:
            shown = shown._replace(weights=jnp.ones_like(shown.rewards))
        both = jax.tree.map(lambda *x: jnp.concatenate(x), own._replace(indices=None), shown)
        return both._replace(indices=own.indices)

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        return self.own.feedback(replay, batch, errors[: -self.shown.size]) if self.own else replay
