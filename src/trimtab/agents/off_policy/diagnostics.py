"""Measurements of a learner. They draw from their own random stream and change nothing."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.agents.off_policy.model import Model, Weights
from trimtab.agents.off_policy.update import TrainingState
from trimtab.distributions.continuous import gaussian_parameters
from trimtab.replay.ring import Replay
from trimtab.replay.samplers import Uniform
from trimtab.seeding import Stream
from trimtab.types import Array, Observations

STATES = 128
NOISE_PAIRS = 4


def smoothing_gap(q: Callable[[Array], Array], actions: Array, sigma: Array, noise: Array) -> Array:
    """E Q(μ + σε) − Q(μ) ≈ ½ σ² tr ∇²Q, over actions [B, A] and noise [N, B, A].

    Each ε is used with both signs, which cancels the slope. Actions are not clipped to their
    bounds, since that would mix the slope back in.
    """
    moved = jax.lax.map(lambda noise: q(actions + sigma * noise), jnp.concatenate([noise, -noise]))
    return moved.mean() - q(actions).mean()


def measure(model: Model, state: TrainingState, buffer: Replay) -> dict[str, Array]:
    """Measure σ and the smoothing gap on replayed states, or the action gap if discrete."""
    weights = state.weights
    sample_key, noise_key = backend.split(
        backend.key(state.seed, Stream.DIAGNOSTICS, state.updates), 2
    )
    held = buffer.shown if buffer.shown and model.config.offline else buffer
    batch = Uniform(model.spaces, STATES, n_step=1, gamma=1.0).sample(held, sample_key)
    seen = model.see(weights.normalizer, batch.observations)
    if model.choices:
        q, allowed = model.q(weights.critics[:1], seen, None), model.allowed(seen) > 0
        gap = q.max(1, where=allowed, initial=-jnp.inf) - q.mean(1, where=allowed)
        return {"action_gap": gap.mean() / model.reward_factor(weights)}
    actions = model.mode(model.acting(weights)[0], seen)
    noise = jax.random.normal(noise_key, (NOISE_PAIRS, *actions.shape), jnp.float32)
    gap = smoothing_gap(
        lambda actions: model.q(weights.critics[:1], seen, actions),
        actions,
        model.config.smoothing_sigma,
        noise,
    )
    measured = {"smoothing_gap": gap / model.reward_factor(weights)}
    if model.stochastic:
        _, log_sigma = gaussian_parameters(model.actor_outputs(model.acting(weights)[0], seen)[0])
        measured["policy_sigma"] = jnp.exp(log_sigma).mean()
    return measured


def first_critic(
    model: Model, weights: Weights, observations: Observations, actions: Array
) -> Array:
    """Q₁(s, a) [B] in the environment's reward units."""
    seen = model.see(weights.normalizer, observations)
    return model.q(weights.critics[:1], seen, actions) / model.reward_factor(weights)


def valued_policy(
    model: Model, weights: Weights, observations: Observations, seed: Array
) -> tuple[Array, Array]:
    """Actions of the policy that the critic values, and their entropy bonus in reward units."""
    seen = model.see(weights.normalizer, observations)
    actions, log_prob = model.sample(
        model.acting(weights)[0], seen, backend.key(seed, Stream.DIAGNOSTICS)
    )
    log_prob = model.centered(log_prob, seen)
    return actions, -model.alpha(weights) * model.soft * log_prob / model.reward_factor(weights)
