"""The one update behind every on-policy agent. docs/on-policy.md gives its equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from trimtab import backend, normalization
from trimtab.agents.on_policy import first_order, kfac, natural, objective
from trimtab.agents.on_policy.model import Model, Weights
from trimtab.agents.on_policy.objective import Batch, Rollout
from trimtab.networks.roles import update_normalizer
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics


class TrainingState(NamedTuple):
    """Field names are array names in checkpoints."""

    weights: Weights
    optimizer_state: Any  # The optimiser's or, with K-FAC, the last direction.
    running_returns: Array  # [E], for the reward scale.
    rows: Array  # Of the rollout, that are filled.
    seed: Array
    updates: Array
    metrics: Metrics  # Of the latest update.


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
    )


def update(model: Model, state: TrainingState, rollout: Rollout, pace: Array) -> TrainingState:
    """Learn from one rollout. `pace` is the share of the learning rates that annealing has left."""
    config, weights, running = model.config, state.weights, state.running_returns
    model = model.for_updates
    rewards = jnp.clip(rollout.rewards, -1, 1) if config.clip_rewards else rollout.rewards
    if config.normalize_rewards:
        scale, running = normalization.update_return_scale(
            weights.return_scale, running, rewards, rollout.ended, rollout.valid, config.gamma
        )
        weights = weights._replace(return_scale=scale)
    factor = model.reward_factor(weights)
    batch = prepare(model, weights, rollout._replace(rewards=rewards * factor))

    key = backend.key(state.seed, Stream.UPDATES, state.updates)
    new, optimizer_state, metrics = _STEPS[config.policy_step](
        model, weights, state.optimizer_state, batch, pace, key
    )

    value = objective.mean(batch.returns - batch.advantages, batch.valid) / factor
    metrics |= {"value": value, "pace": jnp.float32(pace)}
    if "kl" in state.metrics:
        metrics["kl"] = natural.divergence(model, weights.actor, new.actor, batch)
    # Only now, so that the step saw the policy exactly as it had acted.
    normalizer = update_normalizer(
        model.spaces, new.actor.normalizer, rollout.observations, rollout.valid
    )
    new = new._replace(actor=new.actor._replace(normalizer=normalizer))
    return TrainingState(
        new, optimizer_state, running, jnp.int32(0), state.seed, state.updates + 1, metrics
    )


def prepare(model: Model, weights: Weights, rollout: Rollout) -> Batch:
    """Add what the weights that acted make of each step."""
    config = model.config
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)

    def predict(weights: Weights) -> tuple[Array, Array]:
        policy, values = model.predict(weights, flat.observations)
        return policy.log_prob(flat.draws), values

    # A single gradient step repeats this pass. XLA merges two native calls only if both keep what
    # a gradient needs.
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
    return Batch(flat.observations, flat.draws, log_probs, advantages, returns, flat.valid, known)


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
