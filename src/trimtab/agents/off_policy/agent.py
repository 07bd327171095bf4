"""The off-policy family as an `Agent`: it explores, stores steps in replay, and samples them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend, normalization
from trimtab.agents.interface import State
from trimtab.agents.off_policy import diagnostics
from trimtab.agents.off_policy.model import Model, PolicyWeights, Weights
from trimtab.agents.off_policy.update import TrainingState, init, update
from trimtab.distributions.noise import ornstein_uhlenbeck
from trimtab.networks.roles import update_normalizer
from trimtab.replay import ring
from trimtab.replay.samplers import Sampler, Uniform
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics, Observations, Transitions


class Carry(NamedTuple):
    seed: Array
    calls: Array
    noise: Array  # [E, A], the Ornstein–Uhlenbeck process.
    drift: Array = None  # [E, A], the standard normal process behind correlated random actions.


class OffPolicyAgent:
    def __init__(self, model: Model):
        self.model, self.config, self.spaces = model, model.config, model.spaces
        config = self.config
        self.sampler: Sampler = Uniform(
            self.spaces, config.batch_size, config.n_step, config.gamma, config.n_step_age
        )
        self.serial = model.networks.native and not self.spaces.has_images

    def init(self, seed: Array, weights: Weights | None = None) -> tuple[TrainingState, Carry]:
        training = init(self.model, seed, weights)
        noise = jnp.zeros((self.config.num_envs, self.spaces.action.size), jnp.float32)
        drift = noise if self.config.random_correlation else None
        return training, Carry(training.seed, jnp.int32(0), noise, drift)

    def act(
        self,
        actor: PolicyWeights,
        carry: Carry,
        observations: Observations,
        first: Array,
        random: Array,
    ) -> tuple[Array, Array, Carry]:
        config, noise, drift = self.config, carry.noise, carry.drift
        noise_key, uniform_key = backend.split(
            backend.key(carry.seed, Stream.ACTING, carry.calls), 2
        )
        inputs = self.model.inputs(actor.normalizer, observations)
        if config.exploration == "policy":
            actions, _ = self.model.sample(actor.net, inputs, noise_key)
        else:
            theta = config.ou_theta if config.exploration == "ou" else 1.0  # 1 forgets at once.
            drawn = backend.normal(noise_key, noise.shape)
            noise = jnp.where(first[:, None], 0.0, noise)
            noise = ornstein_uhlenbeck(noise, drawn, theta, config.exploration_sigma)
            actions = jnp.clip(self.model.mode(actor.net, inputs) + noise, -1, 1)
        if drift is None:
            uniform = jax.random.uniform(uniform_key, (noise.size,), jnp.float32, -1, 1)
        else:
            kept = jnp.where(first[:, None], 0.0, config.random_correlation)
            drift = kept * drift + jnp.sqrt(1 - kept**2) * backend.normal(uniform_key, drift.shape)
            uniform = jax.lax.erf(drift.ravel() / 2**0.5)
        actions = backend.once(jnp.where(random, uniform, actions.ravel())).reshape(noise.shape)
        return actions, actions, Carry(carry.seed, carry.calls + 1, noise, drift)

    def draws_for(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def cut_episodes(self, state: State, cut: Array) -> State:
        running = jnp.where(cut, 0.0, state.training.running_returns)
        training = state.training._replace(running_returns=running)
        return State(training, ring.cut_episodes(state.buffer, cut))

    def observe(self, state: State, block: Transitions, rows: Array) -> State:
        training, replay = state
        weights, running = training.weights, training.running_returns
        normalizer = update_normalizer(
            self.spaces, weights.normalizer, block.observations, block.valid
        )
        scale = weights.return_scale
        if self.config.normalize_rewards:
            scale, running = normalization.update_return_scale(
                scale, running, block.rewards, block.ended, block.valid, self.config.gamma
            )
        if self.config.bins:
            truncated = block.valid & block.ended & ~block.terminated
            scale = normalization.past_time_limits(
                scale, ring.newest_rewards(replay), block.rewards, truncated, self.config.gamma
            )
        weights = weights._replace(normalizer=normalizer, return_scale=scale)
        training = training._replace(weights=weights, running_returns=running)
        return State(training, ring.store(self.spaces, replay, block))

    def update(self, state: State, pace: Array) -> State:
        training, replay = state
        sample_key, key = backend.split(
            backend.key(training.seed, Stream.UPDATES, training.updates), 2
        )
        batch = self.sampler.sample(replay, sample_key)
        training, errors = update(self.model, training, batch, key, pace)
        return State(training, self.sampler.feedback(replay, batch, errors))

    def diagnostics(self, state: State) -> Metrics:
        return diagnostics.measure(self.model, *state)
