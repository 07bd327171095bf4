"""What the critics predict, and what they bootstrap from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trimtab import backend
from trimtab.agents.off_policy import losses
from trimtab.agents.off_policy.model import Model, Seen, TargetNetworks, Weights
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.distributions.noise import smooth
from trimtab.networks.roles import Net
from trimtab.replay.ring import Batch
from trimtab.types import Array


class Critic(NamedTuple):
    """Both functions return an entry for each trained network: the critics, then V if any."""

    values: Callable[[Model, Sequence[Net], Seen, Array], list[tuple[Array, Any]]]
    """The outputs [B, O] for these actions in training mode, and the network's next state."""
    targets: Callable[[Model, Weights, TargetNetworks, Batch, Array], list[Array]]
    """The TD targets y [B]."""


def choose(config: OffPolicyConfig) -> Critic:
    if config.value_network:
        return Critic(_q_and_v, _state_value_targets)
    targets = _double_q_targets if config.critic_target == "crossed" else clipped_double_q_targets
    return Critic(_q, targets)


def _q(model: Model, nets: Sequence[Net], seen: Seen, actions: Array) -> list[tuple[Array, Any]]:
    return model.critic_outputs(nets, seen, actions, training=True)


def clipped_double_q_targets(
    model: Model, weights: Weights, targets: TargetNetworks, batch: Batch, key: Array
) -> list[Array]:
    """TD3's and SAC's targets: all bootstrap from the lowest critic. One critic gives DDPG's."""
    actors, critics = targets.actors or weights.actors, targets.critics or weights.critics
    if model.greedy:  # In DQN, a critic also picks the next action.
        actors = weights.critics if model.config.double_q else critics
    seen = model.see(weights.normalizer, batch.next_observations)
    next_value = _soft_value(model, weights, actors[0], critics, seen, backend.subkey(key, 0))
    return [_bootstrap(model, weights, batch, next_value)] * len(critics)


def _soft_value(
    model: Model, weights: Weights, actor: Net, critics: Sequence[Net], seen: Seen, key: Array
) -> Array:
    """min Q(s, a) − α log π(a|s) at a ~ π(s), with whichever of its terms are switched on."""
    config = model.config
    policy_key, smoothing_key = backend.split(key, 2)

    def q(actions: Array) -> Array:
        if config.target_smoothing:
            noise = backend.normal(smoothing_key, actions.shape)
            actions = smooth(actions, noise, config.smoothing_sigma, config.smoothing_clip)
        return model.q(critics, seen, actions)

    outputs, _ = model.actor_outputs(actor, seen)
    value, log_prob = model.actor.expected_value(outputs, q, policy_key)
    log_prob = model.centered(log_prob, seen)
    return losses.soft_value(value, log_prob, model.alpha(weights)) if model.soft else value


def _bootstrap(model: Model, weights: Weights, batch: Batch, next_value: Array) -> Array:
    rewards = batch.rewards * model.reward_factor(weights)
    return losses.td_target(rewards, batch.discounts, next_value)


def _double_q_targets(
    model: Model, weights: Weights, targets: TargetNetworks, batch: Batch, key: Array
) -> list[Array]:
    """Each of two critics bootstraps from the other, at its own actor's action."""
    actors, critics = targets.actors or weights.actors, targets.critics or weights.critics
    seen, key = model.see(weights.normalizer, batch.next_observations), backend.subkey(key, 0)
    values = (_soft_value(model, weights, actors[i], [critics[1 - i]], seen, key) for i in (0, 1))
    return [_bootstrap(model, weights, batch, value) for value in values]


def _q_and_v(
    model: Model, nets: Sequence[Net], seen: Seen, actions: Array
) -> list[tuple[Array, Any]]:
    v = model.apply("value", nets[-1], seen.inputs, training=True)
    return [*_q(model, nets[:-1], seen, actions), v]


def _state_value_targets(
    model: Model, weights: Weights, targets: TargetNetworks, batch: Batch, key: Array
) -> list[Array]:
    """The original SAC's targets: the critics bootstrap from V, and V learns their soft value."""
    (v,), actor, critics = targets.values or weights.values, weights.actors[0], weights.critics
    now = model.see(weights.normalizer, batch.observations)
    following = model.see(weights.normalizer, batch.next_observations)
    next_value = model.head.value(model.apply("value", v, following.inputs)[0])
    for_q = _bootstrap(model, weights, batch, next_value)
    for_v = _soft_value(model, weights, actor, critics, now, backend.subkey(key, 1))
    return [*[for_q] * len(critics), for_v]
