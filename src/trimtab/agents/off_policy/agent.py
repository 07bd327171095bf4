"""Acting, storing and updating as separate pure functions, for a loop to fuse or overlap."""

from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend, normalization, replay
from trimtab.agents.off_policy import learner
from trimtab.agents.off_policy.model import Actor, Model, Weights
from trimtab.agents.parts import update_normalizer
from trimtab.distributions.noise import ornstein_uhlenbeck
from trimtab.seeding import Stream
from trimtab.types import Array, Observations, Transitions


class AgentState(NamedTuple):
    learner: learner.State
    running_returns: Array  # [E], for the reward scale.


class Explorer(NamedTuple):
    seed: Array
    calls: Array
    noise: Array  # [E, A], the Ornstein–Uhlenbeck process.


class Agent:
    """Binds the functions to a model. It holds no arrays."""

    def __init__(self, model: Model):
        self.model, self.config, self.spaces = model, model.config, model.spaces
        rate = Fraction(self.config.updates_per_step).limit_denominator(10**6)
        self._updates, self._per_steps = rate.as_integer_ratio()

    def init(self, seed: Array, weights: Weights | None = None) -> tuple[AgentState, Explorer]:
        state = learner.init(self.model, seed, weights)
        noise = jnp.zeros((self.config.num_envs, self.spaces.action.size), jnp.float32)
        return AgentState(state, noise[:, 0]), Explorer(state.seed, jnp.int32(0), noise)

    def actor(self, state: AgentState) -> Actor:
        return self.model.actor(state.learner.weights)

    def act(
        self,
        actor: Actor,
        explorer: Explorer,
        observations: Observations,
        first: Array,
        random: Array,
    ) -> tuple[Explorer, Array]:
        """Exploring actions [E, A]. `first` [E] marks new episodes, `random` the warm-up."""
        config, noise = self.config, explorer.noise
        noise_key, uniform_key = backend.split(
            backend.key(explorer.seed, Stream.ACTING, explorer.calls), 2
        )
        inputs = self.model.inputs(actor.normalizer, observations)
        if config.exploration == "policy":
            actions, _ = self.model.sample(actor.net, inputs, noise_key)
        else:
            theta = config.ou_theta if config.exploration == "ou" else 1.0  # 1 forgets at once.
            drawn = jax.random.normal(noise_key, noise.shape, jnp.float32)
            noise = jnp.where(first[:, None], 0.0, noise)
            noise = ornstein_uhlenbeck(noise, drawn, theta, config.exploration_sigma)
            actions = jnp.clip(self.model.mode(actor.net, inputs) + noise, -1, 1)
        uniform = jax.random.uniform(uniform_key, noise.shape, jnp.float32, -1, 1)
        actions = jnp.where(random, uniform, actions)
        return Explorer(explorer.seed, explorer.calls + 1, noise), actions

    def store(
        self, state: AgentState, buffer: replay.Replay, new: Transitions
    ) -> tuple[AgentState, replay.Replay]:
        weights, running = state.learner.weights, state.running_returns
        normalizer = update_normalizer(self.spaces, weights.normalizer, new.observations, new.valid)
        scale = weights.return_scale
        if self.config.normalize_rewards:
            scale, running = normalization.update_return_scale(
                scale, running, new.rewards, new.ended, new.valid, self.config.gamma
            )
        weights = weights._replace(normalizer=normalizer, return_scale=scale)
        state = AgentState(state.learner._replace(weights=weights), running)
        return state, replay.store(self.spaces, buffer, new)

    def update(self, state: AgentState, buffer: replay.Replay, number: Array) -> AgentState:
        config = self.config

        def once(_: Array, state: learner.State) -> learner.State:
            sample_key, key = backend.split(
                backend.key(state.seed, Stream.UPDATES, state.updates), 2
            )
            batch = replay.sample(
                self.spaces, buffer, sample_key, config.batch_size, config.n_step, config.gamma
            )
            return learner.update(self.model, state, batch, key)

        return state._replace(learner=jax.lax.fori_loop(0, number, once, state.learner))

    def cut_episodes(
        self, state: AgentState, buffer: replay.Replay, cut: Array
    ) -> tuple[AgentState, replay.Replay]:
        running = jnp.where(cut, 0.0, state.running_returns)
        return state._replace(running_returns=running), replay.cut_episodes(buffer, cut)

    def updates_by(self, step: int) -> int:
        """How many updates are due once this many steps are stored."""
        return max(0, step - self.config.learning_starts) * self._updates // self._per_steps
