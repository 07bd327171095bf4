"""Hindsight replay (Andrychowicz et al. 2017): achieved goals replace the desired one.

Only the environment can compute a new goal's reward, and updates must not wait for it. So when an
episode ends, the host draws later goals for each step, and gets all their rewards in one call.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.replay import ring
from trimtab.replay.prioritized import Prioritized
from trimtab.replay.ring import Batch, Replay
from trimtab.replay.samplers import Uniform
from trimtab.spaces import ACHIEVED, DESIRED
from trimtab.types import Array


class Table(NamedTuple):
    """A step's G goals. Each array has the steps' axes, and then that of the goals."""

    ahead: Array  # The goal is the one that was achieved this many steps later.
    rewards: Array  # [..., G, n] The rewards of this step and the next ones, under that goal.
    lengths: Array  # How many rewards count: up to a termination, or to the last known one.
    terminated: Array  # Whether the last step that counts is a termination.


class Goals(NamedTuple):
    table: Table  # A ring with the rows of `Replay.steps`.
    count: Array  # [E] Steps ever given goals. An open episode's steps have none yet.
    peak: Array  # The highest return that these goals can bring.


def init(replay: Replay, goals: int, n_step: int) -> Goals:
    shape = (*replay.steps.rewards.shape, goals)
    ahead, lengths = (jnp.zeros(shape, jnp.int16) for _ in range(2))
    table = Table(ahead, jnp.zeros((*shape, n_step), jnp.float32), lengths, jnp.zeros(shape, bool))
    return Goals(table, jnp.zeros_like(replay.count), jnp.float32(0))


def store(replay: Replay, env: Array, new: Table, rows: Array, peak: Array) -> Replay:
    """Store the first `rows` rows of `new` as the goals of `env`'s oldest steps without any."""
    table, count, before = replay.goals
    index, length = jnp.arange(len(new.ahead)), len(table.ahead)
    kept = (index < rows) & (index >= rows - length)
    places = jnp.where(kept, (count[env] + index) % length, length)
    table = jax.tree.map(lambda old, x: old.at[places, env].set(x, mode="drop"), table, new)
    return replay._replace(goals=Goals(table, count.at[env].add(rows), jnp.maximum(before, peak)))


class Hindsight(NamedTuple):
    """Each transition that `source` draws gets one of its goals, with the probability `share`."""

    uniform: Uniform  # It gathers the transitions and their n-step returns.
    source: Uniform | Prioritized
    share: Array

    def sample(self, replay: Replay, key: Array) -> Batch:
        uniform, (table, count, _) = self.uniform, replay.goals
        position_key, share_key, goal_key = backend.split(key, 3)
        positions, envs, taken, _ = drawn = self.source.draw(replay, position_key)
        relabelled = jax.random.uniform(share_key, envs.shape, jnp.float32) < self.share
        relabelled &= positions < count[envs]
        which = jax.random.bits(goal_key, envs.shape, jnp.uint32) % table.ahead.shape[2]
        new = jax.tree.map(lambda x: x[positions % len(x), envs, which], table)

        beyond = jnp.arange(uniform.n_step)[None] >= new.lengths[:, None]
        taken &= ~(relabelled[:, None] & beyond)
        batch = uniform.gather(replay, drawn._replace(taken=taken))
        terminated = new.terminated & (taken.sum(1) == new.lengths)
        rewards, discounts = ring.discounted(new.rewards, taken, terminated, uniform.gamma)
        goals = ring.following(replay, ACHIEVED, positions + new.ahead, envs)

        def with_goals(observations: dict[str, Array]) -> dict[str, Array]:
            old = observations[DESIRED]  # With a history it holds a goal for each step.
            tiled = jnp.tile(goals.reshape(len(old), -1), (1, old.size // goals.size))
            chosen = jnp.where(relabelled[:, None], tiled, old.reshape(tiled.shape))
            return observations | {DESIRED: chosen.reshape(old.shape)}

        return batch._replace(
            observations=with_goals(batch.observations),
            rewards=jnp.where(relabelled, rewards, batch.rewards),
            discounts=jnp.where(relabelled, discounts, batch.discounts),
            next_observations=with_goals(batch.next_observations),
        )

    def feedback(self, replay: Replay, batch: Batch, errors: Array) -> Replay:
        return self.source.feedback(replay, batch, errors)
