"""The one update behind every off-policy agent. docs/off-policy.md gives its equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from trimtab import backend, losses
from trimtab.agents.off_policy.model import Model, Weights
from trimtab.agents.parts import Net
from trimtab.distributions.noise import smooth
from trimtab.kernels import steps
from trimtab.networks.interface import Inputs
from trimtab.replay import Batch
from trimtab.seeding import Stream
from trimtab.types import Array, Metrics

_ADAM = optax.scale_by_adam()


class Targets(NamedTuple):
    """The slow copies. A tuple is empty where the agent keeps none."""

    actors: tuple[Net, ...]
    critics: tuple[Net, ...]
    values: tuple[Net, ...]


class State(NamedTuple):
    """Field names are array names in checkpoints."""

    weights: Weights
    targets: Targets
    actor_adam: Any
    critic_adam: Any
    alpha_adam: Any
    seed: Array
    updates: Array
    metrics: Metrics  # Moving averages over about a hundred updates.


def init(model: Model, seed: Array, weights: Weights | None = None) -> State:
    if weights is None:
        weights = model.init(backend.key(seed, Stream.INITIALIZATION))
    names = ["critic_loss", "q", "actor_loss"] + ["entropy"] * model.gaussian
    names += ["alpha"] * (model.config.entropy != "none")
    return State(
        weights,
        targets=_followed(model, weights),
        actor_adam=_ADAM.init(_params(weights.actors)),
        critic_adam=_ADAM.init(_params(weights.critics + weights.values)),
        alpha_adam=_ADAM.init(weights.log_alpha),
        seed=jnp.asarray(seed, jnp.uint32),
        updates=jnp.int32(0),
        metrics={name: jnp.float32(0) for name in names},
    )


def update(model: Model, state: State, batch: Batch, key: Array) -> State:
    """One critic update and, on every `delay`-th, one of the actor, α and the slow copies."""
    target_key, value_key, actor_key = backend.split(key, 3)
    inputs = model.inputs(state.weights.normalizer, batch.observations)
    targets = critic_targets(model, state, batch, target_key)
    if model.config.value_network:
        weights = state.weights
        actor, critics = weights.actors[0], weights.critics
        targets.append(_soft_q(model, weights, actor, critics, inputs, value_key))
    state = _update_critics(model, state, inputs._replace(action=batch.actions), targets)

    def delayed(state: State) -> State:
        return _update_targets(model, _update_actors(model, state, inputs, actor_key))

    if model.config.delay == 1:
        return delayed(state)
    return jax.lax.cond(
        state.updates % model.config.delay == 0, delayed, lambda state: state, state
    )


def critic_targets(model: Model, state: State, batch: Batch, key: Array) -> list[Array]:
    """y [B] for each critic."""
    config, weights, slow = model.config, state.weights, state.targets
    inputs = model.inputs(weights.normalizer, batch.next_observations)
    actors, critics = slow.actors or weights.actors, slow.critics or weights.critics
    if config.value_network:
        (value,) = slow.values or weights.values
        next_values = [model.apply("value", value, inputs)[0][:, 0]] * config.critics
    elif config.critic_target == "crossed":
        next_values = [
            _soft_q(model, weights, actors[i], (critics[1 - i],), inputs, key) for i in (0, 1)
        ]
    else:
        next_values = [_soft_q(model, weights, actors[0], critics, inputs, key)] * config.critics
    rewards = batch.rewards * model.reward_factor(weights)
    return [losses.td_target(rewards, batch.discounts, values) for values in next_values]


def _soft_q(
    model: Model, weights: Weights, actor: Net, critics: tuple[Net, ...], inputs: Inputs, key: Array
) -> Array:
    """min Q(s, a) − α log π(a|s) at a ~ π(s), with whichever of its terms are switched on."""
    config = model.config
    policy_key, smoothing_key = backend.split(key, 2)
    actions, log_prob = model.sample(actor, inputs, policy_key)
    if config.target_smoothing:
        noise = backend.normal(smoothing_key, actions.shape)
        actions = smooth(actions, noise, config.smoothing_sigma, config.smoothing_clip)
    q = model.q(critics, inputs, actions)
    return losses.soft_value(q, log_prob, model.alpha(weights)) if model.soft else q


def _update_critics(model: Model, state: State, inputs: Inputs, targets: list[Array]) -> State:
    """The V network, if there is one, follows the critics in `targets` and shares their step."""
    config, weights = model.config, state.weights
    nets = weights.critics + weights.values

    def loss(params: tuple[Any, ...]) -> tuple[Array, Any]:
        moved = [Net(one, net.state) for one, net in zip(params, nets, strict=True)]
        results = model.networks.apply_each("critic", moved[: config.critics], inputs, True)
        for value in moved[config.critics :]:
            results.append(model.apply("value", value, inputs._replace(action=None), True))
        values, states = zip(*results, strict=True)
        errors = [losses.critic_loss(q[:, 0], y) for q, y in zip(values, targets, strict=True)]
        metrics = {
            "critic_loss": sum(errors) / len(errors),
            "q": values[0].mean() / model.reward_factor(weights),
        }
        return sum(errors), (states, metrics)

    params = _params(nets)
    gradients, (states, metrics) = jax.grad(loss, has_aux=True)(params)
    if config.critic_l2:
        gradients = jax.tree.map(
            lambda g, p: g + config.critic_l2 * p if p.ndim > 1 else g, gradients, params
        )
    params, adam = _descend(model, params, gradients, state.critic_adam, config.critic_lr)
    nets = tuple(map(Net, params, states))
    return state._replace(
        weights=weights._replace(critics=nets[: config.critics], values=nets[config.critics :]),
        critic_adam=adam,
        updates=state.updates + 1,
        metrics=_average(state.metrics, metrics, adam.count),
    )


def _update_actors(model: Model, state: State, inputs: Inputs, key: Array) -> State:
    config, weights = model.config, state.weights
    alpha = model.alpha(weights)

    def loss(params: tuple[Any, ...]) -> tuple[Array, Any]:
        terms, log_probs, states = [], [], []
        for i, actor in enumerate(weights.actors):
            outputs, net_state = model.apply(
                "actor", Net(params[i], actor.state), inputs, training=True
            )
            actions, log_prob = model.draw(outputs, key)
            critics = weights.critics if config.actor_ascends == "min" else [weights.critics[i]]
            q = model.q(critics, inputs, actions)
            value = q if config.entropy == "none" else losses.soft_value(q, log_prob, alpha)
            terms.append(losses.actor_loss(value))
            log_probs.append(log_prob)
            states.append(net_state)
        return sum(terms), (states, log_probs[0])

    params = _params(weights.actors)
    (total, (states, log_prob)), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    params, actor_adam = _descend(model, params, gradients, state.actor_adam, config.actor_lr)
    log_alpha, alpha_adam = weights.log_alpha, state.alpha_adam
    if config.entropy == "learned":
        target = config.target_entropy * model.spaces.action.size
        gradient = jax.grad(losses.temperature_loss)(log_alpha, log_prob, target)
        log_alpha, alpha_adam = _descend(model, log_alpha, gradient, alpha_adam, config.alpha_lr)
    metrics = {"actor_loss": total / len(params), "entropy": -log_prob.mean(), "alpha": alpha}
    return state._replace(
        weights=weights._replace(actors=tuple(map(Net, params, states)), log_alpha=log_alpha),
        actor_adam=actor_adam,
        alpha_adam=alpha_adam,
        metrics=_average(state.metrics, metrics, actor_adam.count),
    )


def _update_targets(model: Model, state: State) -> State:
    average = steps.incremental_update if model.networks.native else optax.incremental_update

    def follow(nets: tuple[Net, ...], slow: tuple[Net, ...]) -> tuple[Net, ...]:
        params = average(_params(nets), _params(slow), model.config.tau) if nets else ()
        return tuple(Net(one, net.state) for one, net in zip(params, nets, strict=True))

    followed = _followed(model, state.weights)
    return state._replace(targets=Targets(*map(follow, followed, state.targets)))


def _followed(model: Model, weights: Weights) -> Targets:
    """The networks that have slow copies."""
    config = model.config
    return Targets(
        actors=weights.actors if config.target_actor and not config.value_network else (),
        critics=weights.critics if config.target_critic and not config.value_network else (),
        values=weights.values if config.target_critic else (),
    )


def _params(nets: tuple[Net, ...]) -> tuple[Any, ...]:
    return tuple(net.params for net in nets)


def _descend(model: Model, params: Any, gradients: Any, adam: Any, rate: float) -> tuple[Any, Any]:
    if model.networks.native:
        return steps.adam(params, gradients, adam, rate)
    directions, adam = _ADAM.update(gradients, adam)
    return jax.tree.map(lambda p, d: p - rate * d, params, directions), adam


def _average(averages: Metrics, new: Metrics, count: Array) -> Metrics:
    weight = jnp.maximum(1 / count.astype(jnp.float32), 0.01)
    return {
        name: old + weight * (new[name] - old) if name in new else old
        for name, old in averages.items()
    }
