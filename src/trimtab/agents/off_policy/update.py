"""The one update behind every off-policy agent. docs/off-policy.md gives its equations."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from trimtab import backend
from trimtab.agents import staleness
from trimtab.agents.off_policy import critics, losses, optimizers
from trimtab.agents.off_policy.model import Model, Seen, TargetNetworks, Weights
from trimtab.kernels import steps
from trimtab.networks.roles import Net
from trimtab.networks.standard import with_unit_weights
from trimtab.replay.ring import Batch
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics


class TrainingState(NamedTuple):
    """Field names are array names in checkpoints."""

    weights: Weights
    targets: TargetNetworks
    actor_adam: Any
    critic_adam: Any
    alpha_adam: Any
    running_returns: Array  # [E], for the reward scale.
    seed: Array
    updates: Array
    metrics: Metrics  # Moving averages over about a hundred updates.
    average: tuple[Net, ...] = ()  # The averaged actors to evaluate, with average_actor.
    past: staleness.Past | None = None  # The critics' past params, with a gradient_lag.


def update(
    model: Model, state: TrainingState, batch: Batch, key: Array, pace: Array = 1.0
) -> tuple[TrainingState, Array]:
    """TD3's Algorithm 1. Also returns the absolute TD errors [B]."""
    config, critic = model.config, critics.choose(model.config)
    seen = model.see(state.weights.normalizer, batch.observations)

    # y = r + γ min Q′(s′, π′(s′) + ε)
    y = critic.targets(model, state.weights, state.targets, batch, key)

    # θ ← argmin mean (Q(s, a) − y)²
    state, errors = update_critics(model, critic, state, seen, batch, y, pace * config.critic_lr)

    def delayed(state: TrainingState) -> TrainingState:
        # φ ← argmax mean Q(s, π(s))
        actor_key, rate = backend.subkey(key, 2), pace * config.actor_lr
        if not model.greedy:
            state, log_prob = update_actors(model, state, seen, batch.actions, actor_key, rate)
        if config.entropy == "learned":
            state = update_temperature(model, state, log_prob, pace, seen)
        # θ′ ← τθ + (1 − τ)θ′, and φ′ likewise
        return update_average(model, update_target_networks(model, state))

    if config.delay == 1:
        return delayed(state), errors
    return jax.lax.cond(state.updates % config.delay == 0, delayed, lambda s: s, state), errors


def update_critics(
    model: Model,
    critic: critics.Critic,
    state: TrainingState,
    seen: Seen,
    batch: Batch,
    y: list[Array],
    learning_rate: Array,
) -> tuple[TrainingState, Array]:
    config, weights = model.config, state.weights
    nets = weights.critics + weights.values

    def loss(params: tuple[Any, ...]) -> tuple[Array, Any]:
        found = critic.values(model, _with(nets, params), seen, batch.actions)
        outputs, states = zip(*found, strict=True)
        terms = [model.head.loss(one, target) for one, target in zip(outputs, y, strict=True)]
        if batch.weights is not None:
            terms = [batch.weights * term for term in terms]
        return sum(term.mean() for term in terms), (model.head.value(outputs[0]), states)

    params = _params(nets)
    lagging, past = staleness.exchanged(state.past, params)
    (total, (q, states)), gradients = jax.value_and_grad(loss, has_aux=True)(lagging)
    if not backend.is_off(config.critic_l2):
        gradients = jax.tree.map(
            lambda g, p: g + config.critic_l2 * p if p.ndim > 1 else g, gradients, params
        )
    params, adam = optimizers.descend(model, params, gradients, state.critic_adam, learning_rate)
    nets = tuple(map(Net, _projected(model, params), states))
    metrics = {"critic_loss": total / len(nets), "q": q.mean() / model.reward_factor(weights)}
    state = state._replace(
        weights=weights._replace(critics=nets[: config.critics], values=nets[config.critics :]),
        critic_adam=adam,
        past=past,
        updates=state.updates + 1,
        metrics=_average(state.metrics, metrics, adam.count),
    )
    return state, jnp.abs(q - y[0])


def update_actors(
    model: Model,
    state: TrainingState,
    seen: Seen,
    actions: Array,
    key: Array,
    learning_rate: Array,
) -> tuple[TrainingState, Array]:
    """Also returns log π [B] of the actor that acts."""
    config, weights = model.config, state.weights
    alpha, shown = model.alpha(weights), slice(len(actions) - config._demonstrated, None)

    def own_loss(actor: Net, i: int) -> tuple[Array, tuple[Array, Array], Any]:
        ascended = weights.critics if config.actor_ascends == "min" else [weights.critics[i]]
        outputs, net_state = model.actor_outputs(actor, seen, training=True)
        critic = functools.partial(model.q, ascended, seen)
        q, log_prob = model.actor.expected_value(outputs, critic, key)
        value = q if config.entropy == "none" else losses.soft_value(q, log_prob, alpha)
        loss, errors = losses.actor_loss(value), model.actor.cloning_errors(outputs, actions)[shown]
        if not backend.is_off(config.cloning):
            left = jnp.maximum(1 - state.updates / config._cloning_span, 0)
            loss = losses.with_cloning(loss, q, errors, left * config.cloning)
        return loss, (log_prob, errors), net_state

    def loss(params: tuple[Any, ...]) -> tuple[Array, Any]:
        each = (own_loss(actor, i) for i, actor in enumerate(_with(weights.actors, params)))
        terms, found, states = zip(*each, strict=True)
        return sum(terms), (*found[0], states)

    params = _params(weights.actors)
    (total, (log_prob, errors, states)), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    params, adam = optimizers.descend(model, params, gradients, state.actor_adam, learning_rate)
    metrics = {"actor_loss": total / len(params), "entropy": -log_prob.mean(), "alpha": alpha}
    metrics |= {"cloning_loss": errors.mean()} if errors.size else {}
    state = state._replace(
        weights=weights._replace(actors=tuple(map(Net, _projected(model, params), states))),
        actor_adam=adam,
        metrics=_average(state.metrics, metrics, adam.count),
    )
    return state, log_prob


def update_temperature(
    model: Model, state: TrainingState, log_prob: Array, pace: Array, seen: Seen
) -> TrainingState:
    config, log_alpha = model.config, state.weights.log_alpha
    target: Array = config.target_entropy
    learning_rate = pace * config.alpha_lr
    if not backend.is_off(config.extra_entropy):
        target, learning_rate = target + pace * config.extra_entropy, config.alpha_lr
    target *= model.spaces.action.size
    if model.choices:
        target = model.discrete_target_entropy(seen).mean()
    gradient = jax.grad(losses.temperature_loss)(log_alpha, log_prob, target)
    log_alpha, adam = optimizers.descend(
        model, log_alpha, gradient, state.alpha_adam, learning_rate
    )
    return state._replace(weights=state.weights._replace(log_alpha=log_alpha), alpha_adam=adam)


def update_target_networks(model: Model, state: TrainingState) -> TrainingState:
    follow = functools.partial(_follow, model, model.config.tau)
    followed = model.followed(state.weights)
    return state._replace(targets=TargetNetworks(*map(follow, followed, state.targets)))


def update_average(model: Model, state: TrainingState) -> TrainingState:
    """Update the actor's moving average, which spans at most a tenth of the updates so far."""
    if not state.average:
        return state
    span = jnp.minimum(model.config.average_actor, state.updates / 10)
    step = jnp.minimum(model.config.delay / span, 1)
    return state._replace(average=_follow(model, step, model.acting(state.weights), state.average))


def init(model: Model, seed: Array, weights: Weights | None = None) -> TrainingState:
    if weights is None:
        weights = model.init(backend.key(seed, Stream.INITIALIZATION))
    names = (
        ["critic_loss", "q"] + ["actor_loss"] * (not model.greedy) + ["entropy"] * model.stochastic
    )
    names += ["alpha"] * (model.config.entropy != "none")
    names += ["cloning_loss"] * bool(model.config.demonstrations and not model.greedy)
    return TrainingState(
        weights,
        targets=model.followed(weights),
        actor_adam=optimizers.init(_params(weights.actors)),
        critic_adam=optimizers.init(_params(weights.critics + weights.values)),
        alpha_adam=optimizers.init(weights.log_alpha),
        running_returns=jnp.zeros(model.config.num_envs, jnp.float32),
        seed=jnp.asarray(seed, jnp.uint32),
        updates=jnp.int32(0),
        metrics={name: jnp.float32(0) for name in names},
        average=model.acting(weights) if model.config.average_actor else (),
        past=staleness.init(_params(weights.critics + weights.values), model.config.gradient_lag),
    )


def _params(nets: tuple[Net, ...]) -> tuple[Any, ...]:
    return tuple(net.params for net in nets)


def _with(nets: tuple[Net, ...], params: tuple[Any, ...]) -> tuple[Net, ...]:
    return tuple(Net(one, net.state) for one, net in zip(params, nets, strict=True))


def _follow(
    model: Model, step: Array, nets: tuple[Net, ...], followers: tuple[Net, ...]
) -> tuple[Net, ...]:
    average = steps.incremental_update if model.networks.native else optax.incremental_update
    return nets and _with(nets, average(_params(nets), _params(followers), step))


def _projected(model: Model, params: tuple[Any, ...]) -> tuple[Any, ...]:
    built_in = model.networks.factory is None
    return (
        tuple(map(with_unit_weights, params)) if model.config.weight_norm and built_in else params
    )


def _average(averages: Metrics, new: Metrics, count: Array) -> Metrics:
    weight = jnp.maximum(1 / count.astype(jnp.float32), 0.01)
    return {
        name: old + weight * (new[name] - old) if name in new else old
        for name, old in averages.items()
    }
