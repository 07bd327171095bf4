"""The policy's and V's losses on a batch, as every kind of step sees them."""

import jax.numpy as jnp

from trimtab import backend
from trimtab.agents.on_policy import objective
from trimtab.agents.on_policy.objective import Batch, mean
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.distributions.interface import Distribution
from trimtab.types import Array, Metrics


def policy_loss(
    config: OnPolicyConfig, policy: Distribution, batch: Batch, key: Array
) -> tuple[Array, Metrics]:
    """−mean(ρA + βH)"""
    valid, advantages = batch.valid, batch.advantages
    ratios = jnp.exp(jnp.where(valid, policy.log_prob(batch.draws) - batch.log_probs, 0))
    if config.normalize_advantages:
        advantages = objective.standardize(advantages, valid)
    clip_range = config.clip_range if config.policy_step == "clipped" else None
    gain = mean(objective.surrogate(ratios, advantages, clip_range), valid)
    entropy = mean(policy.entropy(key), valid)
    loss = (
        -gain if backend.is_off(config.entropy_weight) else -gain - config.entropy_weight * entropy
    )
    return loss, {"actor_loss": loss, "entropy": entropy}


def value_loss(values: Array, batch: Batch) -> tuple[Array, Metrics]:
    """mean (V − R)²"""
    loss = mean((values - batch.returns) ** 2, batch.valid)
    return loss, {"critic_loss": loss}
