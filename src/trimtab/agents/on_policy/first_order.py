"""First-order updates: PAAC's single step, PPO's epochs, and TRPO's fit of V."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trimtab import backend
from trimtab.agents.on_policy.losses import policy_loss, value_loss
from trimtab.agents.on_policy.model import Model, Weights
from trimtab.agents.on_policy.objective import Batch
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.types import Array, Metrics


class Params(NamedTuple):
    """The weights that gradient steps move. Field names are array names in checkpoints."""

    actor: Any
    value: Any


def params_of(config: OnPolicyConfig, weights: Weights) -> Params:
    actor = None if config._natural else weights.actor.trained
    return Params(actor, None if weights.value is None else weights.value.params)


def with_params(weights: Weights, params: Params) -> Weights:
    actor, value = weights.actor, weights.value
    return weights._replace(
        actor=actor if params.actor is None else actor.with_trained(params.actor),
        value=None if value is None else value._replace(params=params.value),
    )


def optimizer(config: OnPolicyConfig) -> optax.GradientTransformation:
    if config.optimizer == "adam":
        scale = optax.scale_by_adam(eps=config.optimizer_epsilon)
    else:
        # As TensorFlow 1, which PAAC ran on: ε is inside the root, and the mean square starts at 1.
        scale = optax.scale_by_rms(
            config.rmsprop_decay, config.optimizer_epsilon, initial_scale=1.0, eps_in_sqrt=True
        )
    norm = config.max_gradient_norm
    return optax.chain(
        optax.identity() if backend.is_off(norm) else optax.clip_by_global_norm(norm), scale
    )


def init(config: OnPolicyConfig, weights: Weights) -> Any:
    return optimizer(config).init(params_of(config, weights))


def descend(
    model: Model,
    weights: Weights,
    optimizer_state: Any,
    batch: Batch,
    pace: Array,
    key: Array,
    at: Params | None = None,
) -> tuple[Weights, Any, Metrics]:
    """One step on the whole batch. `pace` multiplies the learning rates. The gradient is taken `at`
    other params, if those are given."""
    config = model.config

    def loss(params: Params) -> tuple[Array, Metrics]:
        policy, values = model.predict(
            with_params(weights, params), batch.observations, batch.known
        )
        error, metrics = value_loss(values, batch)
        if config._natural:
            return error, metrics
        loss, more = policy_loss(config, policy, batch, key)
        return loss + config.value_weight * error, metrics | more

    def step(params: Any, directions: Any, rate: float) -> Any:
        return optax.tree.add_scale(params, -pace * rate, directions)

    params = params_of(config, weights)
    gradients, metrics = jax.grad(loss, has_aux=True)(at or params)
    directions, optimizer_state = optimizer(config).update(gradients, optimizer_state)
    critic_lr = config.actor_lr if config.critic_lr is None else config.critic_lr
    params = Params(*map(step, params, directions, (config.actor_lr, critic_lr)))
    return with_params(weights, params), optimizer_state, metrics


def minibatches(key: Array, size: int, batch_size: int, epochs: int) -> Array:
    """Indices [updates, B] that cover range(size) once per epoch. `size` itself is padding.

    The batches are of near-equal length, so that no step rests on a few left-over samples.
    """
    number = math.ceil(size / batch_size)
    length = math.ceil(size / number)
    order = jnp.argsort(jax.random.bits(key, (epochs, size), jnp.uint32), axis=1)
    order = jnp.pad(order, ((0, 0), (0, number * length - size)), constant_values=size)
    return order.reshape(epochs, length, number).swapaxes(1, 2).reshape(-1, length)


def sequence_minibatches(
    key: Array, shape: tuple[int, int], length: int, batch_size: int, epochs: int
) -> Array:
    """Like `minibatches`, for a rollout [T, E] cut into sequences: [updates, length, N]."""
    size, length = math.prod(shape), min(length, shape[0])
    steps = np.arange(math.ceil(shape[0] / length) * length * shape[1]).clip(max=size)
    sequences = steps.reshape(-1, length, shape[1]).swapaxes(1, 2).reshape(-1, length)
    chosen = minibatches(key, len(sequences), max(1, batch_size // length), epochs)
    return jnp.pad(sequences, ((0, 1), (0, 0)), constant_values=size)[chosen].swapaxes(1, 2)


def run_epochs(
    model: Model, weights: Weights, optimizer_state: Any, batch: Batch, pace: Array, key: Array
) -> tuple[Weights, Any, Metrics]:
    config, size = model.config, len(batch.valid)
    order_key, noise_key = backend.split(key, 2)
    known, batch, sizes = (
        batch.known,
        batch._replace(known=None),
        (config.batch_size, config.epochs),
    )
    if known is None:
        indices = minibatches(order_key, size, *sizes)
    else:
        indices = sequence_minibatches(order_key, known.shape, config.sequence_length, *sizes)

    def once(carry: tuple[Weights, Any], drawn: tuple[Array, Array]) -> tuple[Any, Metrics]:
        rows, key = drawn
        part = jax.tree.map(lambda x: x.at[rows.ravel()].get(mode="clip"), batch)
        part = part._replace(valid=part.valid & (rows.ravel() < size))
        if known is not None:
            part = part._replace(known=known.ravel().at[rows].get(mode="clip").at[0].set(True))
        weights, optimizer_state, metrics = descend(model, *carry, part, pace, key)
        return (weights, optimizer_state), metrics

    keys = jax.random.split(noise_key, len(indices))
    (weights, optimizer_state), metrics = jax.lax.scan(
        once, (weights, optimizer_state), (indices, keys)
    )
    return weights, optimizer_state, jax.tree.map(jnp.mean, metrics)
