"""The on-policy family as an `Agent`: it fills a rollout, and learns from it once it is full."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.agents.interface import State
from trimtab.agents.on_policy.model import Actor, Model, Weights
from trimtab.agents.on_policy.objective import Rollout
from trimtab.agents.on_policy.update import TrainingState, init, update
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics, Observations, Transitions


class Carry(NamedTuple):
    seed: Array
    calls: Array
    memory: Array = None  # [E, H], the GRU's state after the latest action. The host keeps it.


class OnPolicyAgent:
    def __init__(self, model: Model):
        self.model, self.serial = model, model.for_updates.networks.native

    def init(self, seed: Array, weights: Weights | None = None) -> tuple[TrainingState, Carry]:
        training = init(self.model, seed, weights)
        config, memory = self.model.config, None
        if config.recurrent:
            memory = jnp.zeros((config.num_envs, config.recurrent_size), jnp.float32)
        return training, Carry(training.seed, jnp.int32(0), memory)

    def act(
        self, actor: Actor, carry: Carry, observations: Observations, first: Array, random: Array
    ) -> tuple[Array, Array, Carry]:
        key = backend.key(carry.seed, Stream.ACTING, carry.calls)
        draws = self.model.policy(actor, observations).sample(key)
        carry = Carry(carry.seed, carry.calls + 1, self.model.next_memory(actor, observations))
        return self.model.head.action(draws), draws, carry

    def draws_for(self, actions: np.ndarray) -> np.ndarray:
        return self.model.head.draws_for(actions)

    def cut_episodes(self, state: State, cut: Array) -> State:
        """Mark the newest step, if any, as an episode's end. It has its bootstrap already."""
        training, rollout = state
        newest = jnp.arange(len(rollout.ended)) == training.rows - 1
        running = jnp.where(cut & (training.rows == 0), 0.0, training.running_returns)
        ended = rollout.ended | (newest[:, None] & cut[None])
        return State(training._replace(running_returns=running), rollout._replace(ended=ended))

    def observe(self, state: State, block: Transitions, rows: Array) -> State:
        training, rollout = state
        index, filled = jnp.arange(len(block.valid)), training.rows + rows
        bootstraps = self._bootstraps(training.weights, block, rows)
        new = Rollout(
            block.observations, block.actions, block.rewards, block.ended, bootstraps, block.valid
        )

        def append(row: Array, rollout: Rollout) -> Rollout:  # A scatter is slow on images.
            return jax.tree.map(
                lambda old, x: old.at[training.rows + row].set(x[row]), rollout, new
            )

        rollout = jax.lax.fori_loop(0, rows, append, rollout)
        # Clear unused bootstraps, or a checkpoint would depend on where earlier ones were saved.
        needed = rollout.ended | (index == filled - 1)[:, None]
        rollout = rollout._replace(bootstraps=jnp.where(needed, rollout.bootstraps, 0))
        return State(training._replace(rows=filled), rollout)

    def _bootstraps(self, weights: Weights, block: Transitions, rows: Array) -> Array:
        """V(s′) [T, E], computed only for the newest row and for rows with a truncation."""
        index = jnp.arange(len(block.valid))
        needed = (block.ended & ~block.terminated).any(1) | (index == rows - 1)
        (which,) = jnp.nonzero(needed, size=len(index))

        def fill(i: Array, values: Array) -> Array:
            following = jax.tree.map(lambda x: x[which[i]], block.next_observations)
            return values.at[which[i]].set(self.model.predict(weights, following)[1])

        values = jax.lax.fori_loop(0, needed.sum(), fill, jnp.zeros_like(block.rewards))
        return jnp.where(block.terminated, 0, values)

    def update(self, state: State, pace: Array) -> State:
        return state._replace(training=update(self.model, *state, pace))

    def diagnostics(self, state: State) -> Metrics:
        return {}
