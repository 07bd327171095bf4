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
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.distributions.discrete import uniform_choice
from trimtab.distributions.noise import ornstein_uhlenbeck
from trimtab.networks.roles import update_normalizer
from trimtab.replay import prioritized, ring
from trimtab.replay.hindsight import Hindsight
from trimtab.replay.samplers import Sampler, Uniform, WithDemonstrations
from trimtab.seeding import Stream
from trimtab.spaces import ACHIEVED, DESIRED, Spaces
from trimtab.types import Array, Metrics, Observations, Transitions


class Carry(NamedTuple):
    seed: Array
    calls: Array
    noise: Array  # [E, A], the Ornstein–Uhlenbeck process.
    drift: Array = None  # [E, A], the standard normal process behind correlated random actions.


def _sampler(config: OffPolicyConfig, spaces: Spaces, gamma: Array) -> Sampler:
    size, returns = config.batch_size - config._demonstrated, (config.n_step, gamma)
    uniform = Uniform(spaces, size, *returns, config.n_step_age)
    source: Uniform | prioritized.Prioritized = uniform
    if config.prioritized:
        weights = config.priority_correction, config.priority_steps
        source = prioritized.Prioritized(
            uniform, config.priority_exponent, config.priority_floor, *weights
        )
    own: Sampler = (
        Hindsight(uniform, source, config.hindsight_share) if config.hindsight else source
    )
    if not config.demonstrations:
        return own
    return WithDemonstrations(
        own if size else None, Uniform(spaces, config._demonstrated, *returns)
    )


class OffPolicyAgent:
    def __init__(self, model: Model):
        self.model, self.config, self.spaces = model, model.config, model.spaces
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
        seen = self.model.see(actor.normalizer, observations)
        if config.exploration == "policy":
            actions, _ = self.model.sample(actor.net, seen, noise_key)
        elif config.exploration == "epsilon":
            left = jnp.maximum(1 - carry.calls * float(config.num_envs) / config.epsilon_steps, 0)
            epsilon = config.epsilon + left * (1 - config.epsilon)
            actions = self.model.epsilon_greedy(actor.net, seen, epsilon, noise_key)
        else:
            theta = config.ou_theta if config.exploration == "ou" else 1.0  # 1 gives white noise.
            drawn = backend.normal(noise_key, noise.shape)
            noise = jnp.where(first[:, None], 0.0, noise)
            noise = ornstein_uhlenbeck(noise, drawn, theta, config.exploration_sigma)
            actions = jnp.clip(self.model.mode(actor.net, seen) + noise, -1, 1)
        if drift is None:
            uniform = jax.random.uniform(uniform_key, (noise.size,), jnp.float32, -1, 1)
        else:
            kept = jnp.where(first[:, None], 0.0, config.random_correlation)
            drift = kept * drift + jnp.sqrt(1 - kept**2) * backend.normal(uniform_key, drift.shape)
            uniform = jax.lax.erf(drift.ravel() / 2**0.5)
        if self.model.choices:
            uniform = uniform_choice((uniform + 1) / 2, self.model.allowed(seen))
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
        weights, running, replay = self.store(weights, running, replay, block)
        return State(training._replace(weights=weights, running_returns=running), replay)

    def store(
        self, weights: Weights, running: Array, replay: ring.Replay, block: Transitions
    ) -> tuple[Weights, Array, ring.Replay]:
        """Add steps to a replay buffer, and to the statistics of observations and rewards."""
        config, normalizer, scale = self.config, weights.normalizer, weights.return_scale
        if config.clip_rewards:
            block = block._replace(rewards=jnp.clip(block.rewards, -1, 1))
        normalizer = update_normalizer(self.spaces, normalizer, block.observations, block.valid)
        if config.hindsight and DESIRED in normalizer:
            # Hindsight puts achieved goals in place of desired ones, so they share statistics.
            swapped, both = {DESIRED: block.observations[ACHIEVED]}, {DESIRED: normalizer[DESIRED]}
            both = update_normalizer(self.spaces, both, swapped, block.valid)
            normalizer |= dict.fromkeys((ACHIEVED, DESIRED), both[DESIRED])
        weight, gamma = config._step_weight(1.0), config._discount(1.0)
        rewards = weight * block.rewards
        if config.normalize_rewards:
            scale, running = normalization.update_return_scale(
                scale, running, rewards, block.ended, block.valid, gamma
            )
            if replay.goals:
                scale = normalization.at_least(scale, weight * replay.goals.peak)
        if config.bins:
            truncated = block.valid & block.ended & ~block.terminated
            scale = normalization.past_time_limits(
                scale, weight * ring.newest_rewards(replay), rewards, truncated, gamma
            )
        weights = weights._replace(normalizer=normalizer, return_scale=scale)
        replay = ring.store(self.spaces, replay, block)
        if replay.priorities:
            replay = prioritized.stored(self.spaces, replay, block.valid)
        return weights, running, replay

    def sampler(self, pace: Array) -> Sampler:
        return _sampler(self.config, self.spaces, self.config._discount(pace))

    def update(self, state: State, pace: Array) -> State:
        training, replay = state
        sample_key, key = backend.split(
            backend.key(training.seed, Stream.UPDATES, training.updates), 2
        )
        sampler = self.sampler(pace)
        batch = sampler.sample(replay, sample_key)
        batch = batch._replace(rewards=self.config._step_weight(pace) * batch.rewards)
        training, errors = update(self.model, training, batch, key, pace)
        return State(training, sampler.feedback(replay, batch, errors))

    def diagnostics(self, state: State) -> Metrics:
        return diagnostics.measure(self.model, *state)
