"""The off-policy family's equations. Every array is [B]."""

import jax
import jax.numpy as jnp
import optax

from trimtab.types import Array


def _check_batch(*arrays: Array) -> None:
    # [B] against [B, 1] would broadcast to [B, B] and silently train on nonsense.
    shapes = [array.shape for array in arrays]
    assert len(set(shapes)) == 1 and len(shapes[0]) == 1, f"expected equal [B] shapes: {shapes}"


def soft_value(q: Array, log_prob: Array, alpha: Array) -> Array:
    """Q − α log π"""
    _check_batch(q, log_prob)
    return q - alpha * log_prob


def td_target(rewards: Array, discounts: Array, next_values: Array) -> Array:
    """y = Σ γʲ rⱼ + γᵏ (1 − terminated) V(s′). `rewards` is the sum, `discounts` V's factor."""
    _check_batch(rewards, discounts, next_values)
    return rewards + discounts * next_values


def squared_error(values: Array, targets: Array) -> Array:
    """(Q − y)² for each transition, with y held constant."""
    _check_batch(values, targets)
    return (values - jax.lax.stop_gradient(targets)) ** 2


def huber(values: Array, targets: Array) -> Array:
    """½ (Q − y)² up to an error of 1, and |Q − y| − ½ beyond it, with y held constant."""
    _check_batch(values, targets)
    return optax.huber_loss(values, jax.lax.stop_gradient(targets))


def actor_loss(values: Array) -> Array:
    """The negative mean of Q, or of the soft value, at the actor's own actions."""
    _check_batch(values)
    return -values.mean()


def with_cloning(loss: Array, q: Array, errors: Array, weight: Array) -> Array:
    """TD3+BC's loss: loss / mean |Q| + weight · mean (π(s) − a)², with mean |Q| held constant."""
    _check_batch(q)
    return loss / jax.lax.stop_gradient(jnp.abs(q).mean() + 1e-8) + weight * errors.mean()


def temperature_loss(log_alpha: Array, log_prob: Array, target_entropy: float) -> Array:
    """−log α · mean(log π + target entropy), with log π held constant."""
    _check_batch(log_prob)
    return -log_alpha * (jax.lax.stop_gradient(log_prob) + target_entropy).mean()
