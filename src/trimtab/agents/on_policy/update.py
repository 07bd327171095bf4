"""The one update behind every on-policy agent. docs/on-policy.md gives its equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from trimtab import backend, normalization
from trimtab.action_spaces import choices
from trimtab.agents import staleness
from trimtab.agents.on_policy import first_order, kfac, natural, objective
from trimtab.agents.on_policy.model import Model, Weights
from trimtab.agents.on_policy.objective import Batch, Rollout
from trimtab.networks.roles import update_normalizer
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics


class TrainingState(NamedTuple):
    """Field names are array names in checkpoints."""

    weights: Weights
    optimizer_state: Any  # The optimiser's state or, with K-FAC, the last direction.
    running_returns: Array  # [E], for the reward scale.
    rows: Array  # The number of the rollout's rows that are filled.
    seed: Array
    updates: Array
    metrics: Metrics  # Of the latest update.
    past: staleness.Past | None = None  # With a gradient_lag.


def init(model: Model, seed: Array, weights: Weights | None = None) -> TrainingState:
    config = model.config
    if weights is None:
        weights = model.init(backend.key(seed, Stream.INITIALIZATION))
    names = ["actor_loss", "critic_loss", "entropy", "value", "pace"]
    names += ["kl"] * (config.policy_step != "gradient")
    return TrainingState(
        weights,
        optimizer_state=optax.tree.zeros_like(weights.actor.trained)
        if config.policy_step == "kfac"
        else first_order.init(config, weights),
        running_returns=jnp.zeros(config.num_envs, jnp.float32),
        rows=jnp.int32(0),
        seed=jnp.asarray(seed, jnp.uint32),
        updates=jnp.int32(0),
        metrics={name: jnp.float32(0) for name in names},
        past=staleness.init(first_order.params_of(config, weights), config.gradient_lag),
    )


def update(model: Model, state: TrainingState, rollout: Rollout, pace: Array) -> TrainingState:
    """Learn from one rollout, with the learning rates and `max_kl` multiplied by `pace`."""
    config, weights, running = model.config, state.weights, state.running_returns
    model = model.for_updates
    rewards = jnp.clip(rollout.rewards, -1, 1) if config.clip_rewards else rollout.rewards
    if config.normalize_rewards:
        scale, running = normalization.update_return_scale(
            weights.return_scale, running, rewards, rollout.ended, rollout.valid, config.gamma
        )
        weights = weights._replace(return_scale=scale)
    factor = model.reward_factor(weights)
    rollout = rollout._replace(rewards=rewards * factor)

    key = backend.key(state.seed, Stream.UPDATES, state.updates)
    learn = _stale_gradients if config.gradient_lag else _step
    state = learn(model, state._replace(weights=weights), rollout, pace, key)

    new, metrics = state.weights, state.metrics
    metrics = metrics | {"value": metrics["value"] / factor, "pace": jnp.float32(pace)}
    # The normaliser changes last, so that the update sees the policy exactly as it acted.
    normalizer = update_normalizer(
        model.spaces, new.actor.normalizer, rollout.observations, rollout.valid
    )
    return state._replace(
        weights=new._replace(actor=new.actor._replace(normalizer=normalizer)),
        running_returns=running,
        rows=jnp.int32(0),
        updates=state.updates + 1,
        metrics=metrics,
    )


def _step(
    model: Model, state: TrainingState, rollout: Rollout, pace: Array, key: Array
) -> TrainingState:
    config, weights = model.config, state.weights
    batch, value = prepare(model, weights, rollout)
    new, optimizer_state, metrics = _STEPS[config.policy_step](
        model, weights, state.optimizer_state, batch, pace, key
    )
    metrics = state.metrics | metrics | {"value": value}
    if "kl" in metrics:
        metrics["kl"] = natural.divergence(model, weights.actor, new.actor, batch)
    return state._replace(weights=new, optimizer_state=optimizer_state, metrics=metrics)


def _stale_gradients(
    model: Model, state: TrainingState, rollout: Rollout, pace: Array, key: Array
) -> TrainingState:
    """A3C's update: each environment in turn applies a gradient taken at stale weights."""

    def turn(state: TrainingState, own: Rollout) -> tuple[TrainingState, Metrics]:
        weights = state.weights
        old, past = staleness.exchanged(state.past, first_order.params_of(model.config, weights))
        batch, value = prepare(model, first_order.with_params(weights, old), own)
        new, optimizer_state, metrics = first_order.descend(
            model, weights, state.optimizer_state, batch, pace, key, old
        )
        state = state._replace(weights=new, optimizer_state=optimizer_state, past=past)
        return state, metrics | {"value": value}

    columns = jax.tree.map(lambda x: x.swapaxes(0, 1)[:, :, None], rollout)
    state, metrics = jax.lax.scan(turn, state, columns)
    return state._replace(metrics=state.metrics | jax.tree.map(jnp.mean, metrics))


def prepare(model: Model, weights: Weights, rollout: Rollout) -> tuple[Batch, Array]:
    """Add log-probabilities, advantages and returns to the rollout. Also returns the mean of V."""
    config = model.config
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)

    def predict(weights: Weights) -> tuple[Array, Array]:
        policy, values = model.predict(weights, flat.observations)
        return policy.log_prob(flat.draws), values

    # A single gradient step repeats this forward pass. XLA merges the two native calls only if both
    # keep the activations for a backward pass, which `vjp` makes this one do.
    repeated = config.policy_step == "gradient" and model.networks.native
    log_probs, values = jax.vjp(predict, weights)[0] if repeated else predict(weights)
    advantages = objective.advantages(
        rollout.rewards,
        values.reshape(rollout.rewards.shape),
        rollout.ended,
        rollout.bootstraps,
        config.gamma,
        config.gae_lambda,
    ).reshape(-1)
    known, returns = None, advantages + values
    if config.recurrent:
        known = jnp.pad(
            (rollout.ended | ~rollout.valid)[:-1], ((1, 0), (0, 0)), constant_values=True
        )
    if config.acting_lag and config.policy_step == "gradient" and choices(model.spaces.action):
        advantages = objective.softened(advantages, log_probs)
    batch = Batch(flat.observations, flat.draws, log_probs, advantages, returns, flat.valid, known)
    return batch, objective.mean(values, flat.valid)


def _trust_region(
    model: Model, weights: Weights, optimizer_state: Any, batch: Batch, pace: Array, key: Array
) -> tuple[Weights, Any, Metrics]:
    config = model.config
    policy_key, value_key = backend.split(key, 2)
    solve = natural.conjugate_gradient(config.damping, config.cg_iterations)
    actor, _, metrics = natural.step(
        model, weights.actor, batch, solve, pace * config.max_kl, policy_key
    )
    weights, optimizer_state, more = first_order.run_epochs(
        model, weights, optimizer_state, batch, pace, value_key
    )
    return weights._replace(actor=actor), optimizer_state, metrics | more


def _kfac(
    model: Model, weights: Weights, previous: Any, batch: Batch, pace: Array, key: Array
) -> tuple[Weights, Any, Metrics]:
    config = model.config
    policy_key, fisher_key = backend.split(key, 2)

    def solve(gradient: Any, _: natural.Product) -> Any:
        direction = kfac.policy_direction(model, weights.actor, batch, gradient, fisher_key)
        return optax.tree.add_scale(direction, config.kfac_momentum, previous)

    actor, direction, metrics = natural.step(
        model, weights.actor, batch, solve, pace * config.max_kl, policy_key
    )
    weights, more = kfac.fit_values(model, weights, batch)
    return weights._replace(actor=actor), direction, metrics | more


_STEPS = {
    "gradient": first_order.descend,
    "clipped": first_order.run_epochs,
    "trust_region": _trust_region,
    "kfac": _kfac,
}
