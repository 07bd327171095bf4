"""An off-policy agent's networks, with all else that turns observations into actions and values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend, normalization
from trimtab.action_spaces import choices
from trimtab.agents.off_policy import actors
from trimtab.agents.off_policy.heads import Categorical, Head, Scalar
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.distributions.discrete import masked, uniform_choice
from trimtab.networks.interface import Inputs, NetworkFactory, Role
from trimtab.networks.roles import Net, Networks, Normalizer, init_normalizer
from trimtab.networks.standard import Architecture, architecture
from trimtab.spaces import MASK, Spaces
from trimtab.types import Array, Observations


class PolicyWeights(NamedTuple):
    """The part of the weights that acting needs."""

    net: Net
    normalizer: Normalizer


class Weights(NamedTuple):
    """All that an agent has learned. Field names are array names in policy files."""

    actors: tuple[Net, ...]  # The first one acts. A greedy agent has none.
    critics: tuple[Net, ...]
    values: tuple[Net, ...]  # The V network, if there is one.
    log_alpha: Array
    normalizer: Normalizer
    return_scale: normalization.ReturnScale


class TargetNetworks(NamedTuple):
    """A tuple is empty if the agent keeps no target networks of that kind."""

    actors: tuple[Net, ...]
    critics: tuple[Net, ...]
    values: tuple[Net, ...]


class Seen(NamedTuple):
    """A batch of states."""

    inputs: Inputs
    mask: Array = None  # [B, N], if there are action masks.


class Model:
    """Pure functions of `Weights`. It holds no arrays itself."""

    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, factory: NetworkFactory | None = None
    ):
        self.config, self.spaces = config, spaces
        self.choices = choices(spaces.action)  # If above 0, a critic has outputs for each action.
        self.actor = actors.choose(config.policy, discrete=self.choices > 0)
        self.stochastic, self.greedy = config.policy == "gaussian", config.policy == "greedy"
        outputs: dict[Role, int] = {}
        if not self.greedy:
            outputs["actor"] = self.actor.outputs(self.choices or spaces.action.size)
        outputs["critic"] = self.head.outputs * (self.choices or 1)
        if config.value_network:
            outputs["value"] = self.head.outputs
        architectures = {role: self._architecture(role, n) for role, n in outputs.items()}
        self.networks = Networks(spaces, architectures, factory, config.critic_only)
        self.apply = self.networks.apply

    @property
    def head(self) -> Head:
        config = self.config
        return (
            Categorical(config.bins, config.reward_scale) if config.bins else Scalar(config.huber)
        )

    def _architecture(self, role: Role, outputs: int) -> Architecture:
        config = self.config
        return architecture(
            config,
            (config.actor_hidden or config.hidden) if role == "actor" else config.hidden,
            outputs,
            activation=config.activation,
            action_layer=config.action_layer if role == "critic" and not self.choices else None,
            batch_norm=config.batch_norm,
            layer_norm=config.layer_norm,
            last_layer_init=config.last_layer_init,
        )

    def init(self, key: Array) -> Weights:
        config = self.config

        def nets(role: Role, key: Array, number: int) -> tuple[Net, ...]:
            return tuple(self.networks.init(role, one) for one in backend.split(key, number))

        actor_key, critic_key, value_key = backend.split(key, 3)
        return Weights(
            actors=nets(
                "actor", actor_key, (config.critic_target == "crossed") + (not self.greedy)
            ),
            critics=nets("critic", critic_key, config.critics),
            values=nets("value", value_key, config.value_network),
            log_alpha=jnp.log(jnp.float32(config.alpha if config.entropy == "learned" else 1)),
            normalizer=init_normalizer(config, self.spaces, config.normalize_tails),
            return_scale=normalization.init_return_scale(),
        )

    def adopt(self, weights: Weights, trained_with: OffPolicyConfig) -> Weights:
        if self.config.entropy == "learned" and trained_with.entropy != "learned":
            return weights._replace(log_alpha=jnp.log(jnp.float32(self.config.alpha)))
        return weights

    def followed(self, weights: Weights) -> TargetNetworks:
        """The networks that have target networks."""
        config = self.config
        return TargetNetworks(
            actors=weights.actors if config.target_actor and not config.value_network else (),
            critics=weights.critics if config.target_critic and not config.value_network else (),
            values=weights.values if config.target_critic else (),
        )

    def acting(self, weights: Weights) -> tuple[Net, ...]:
        """The networks that choose actions."""
        return weights.critics[:1] if self.greedy else weights.actors

    def evaluated(self, training: Any) -> Weights:
        weights = training.weights
        nets = training.average or self.acting(weights)
        if self.greedy:
            return weights._replace(critics=nets + weights.critics[1:])
        return weights._replace(actors=nets)

    def policy_weights(self, weights: Weights) -> PolicyWeights:
        return PolicyWeights(self.acting(weights)[0], weights.normalizer)

    def see(self, normalizer: Normalizer, observations: Observations) -> Seen:
        return Seen(self.networks.inputs(normalizer, observations), observations.get(MASK))

    def action(self, actor: PolicyWeights, observations: Observations) -> Array:
        return self.mode(actor.net, self.see(actor.normalizer, observations))

    def next_memory(self, actor: PolicyWeights, observations: Observations) -> None:
        """It has no recurrent state."""

    def sampled_action(self, actor: PolicyWeights, observations: Observations, key: Array) -> Array:
        """Sample a stochastic policy. Any other acts with Gaussian noise, or ε-greedily."""
        seen = self.see(actor.normalizer, observations)
        if self.greedy:
            return self.epsilon_greedy(actor.net, seen, self.config.eval_epsilon, key)
        actions, _ = self.sample(actor.net, seen, key)
        if self.stochastic:
            return actions
        noise = jax.random.normal(key, actions.shape, jnp.float32)
        return jnp.clip(actions + self.config.exploration_sigma * noise, -1, 1)

    def allowed(self, seen: Seen) -> Array:
        """The mask [B, N] of allowed discrete actions: all ones if the environment gives none."""
        everything = jnp.ones((len(seen.inputs.vector), self.choices), jnp.uint8)
        return everything if seen.mask is None else seen.mask

    def discrete_target_entropy(self, seen: Seen) -> Array:
        """The entropy [B] that a learned α aims for."""
        return self.config.entropy_share * jnp.log(self.allowed(seen).sum(1, jnp.float32))

    def centered(self, log_prob: Array, seen: Seen) -> Array:
        """log π for the critics' entropy bonus. A discrete entropy is never negative, so all of it
        would reward merely staying alive. With a learned α, only its excess over the aim counts."""
        centers = self.choices and self.config.entropy == "learned"
        return log_prob + self.discrete_target_entropy(seen) if centers else log_prob

    def epsilon_greedy(self, actor: Net, seen: Seen, epsilon: Array, key: Array) -> Array:
        best = self.mode(actor, seen)[:, 0]
        chances, shares = jax.random.uniform(key, (2, len(best)), jnp.float32)
        random = uniform_choice(shares, self.allowed(seen))
        return jnp.where(chances < epsilon, random, best)[:, None]

    def critic_outputs(
        self, critics: Sequence[Net], seen: Seen, actions: Array, training: bool = False
    ) -> list[tuple[Array, Any]]:
        """Each critic's outputs [B, O] for these actions, and its next state. If `actions` is None,
        the outputs cover all N discrete actions: [B · N, O]."""
        inputs, scale = seen.inputs, self.config.action_scale
        if not self.choices:
            inputs = inputs._replace(action=actions if scale == 1 else scale * actions)
        each = self.networks.apply_each("critic", critics, inputs, training)
        return [(self._of(outputs, actions), state) for outputs, state in each]

    def _of(self, outputs: Array, actions: Array) -> Array:
        if not self.choices or actions is None:
            return outputs.reshape(-1, self.head.outputs)
        chosen = actions == jnp.arange(self.choices)[None]
        return jnp.where(chosen[..., None], outputs.reshape(*chosen.shape, -1), 0).sum(1)

    def q(self, critics: Sequence[Net], seen: Seen, actions: Array) -> Array:
        """The lowest Q(s, a) of these critics, in evaluation mode. See `actors.Q` for shapes."""
        each = self.critic_outputs(critics, seen, actions)
        lowest = functools.reduce(jnp.minimum, [self.head.value(outputs) for outputs, _ in each])
        return lowest.reshape(-1, self.choices) if actions is None else lowest

    def actor_outputs(self, actor: Net, seen: Seen, training: bool = False) -> tuple[Array, Any]:
        """The actor network's outputs, or Q for a greedy agent, and the network's next state."""
        if self.greedy:
            return masked(self.q([actor], seen, None), seen.mask), actor.state
        outputs, state = self.apply("actor", actor, seen.inputs, training)
        return masked(outputs, seen.mask), state

    def mode(self, actor: Net, seen: Seen) -> Array:
        """The deterministic action [B, A]."""
        return self.actor.mode(self.actor_outputs(actor, seen)[0])

    def sample(self, actor: Net, seen: Seen, key: Array) -> tuple[Array, Array]:
        return self.actor.sample(self.actor_outputs(actor, seen)[0], key)

    def alpha(self, weights: Weights) -> Array:
        learned = self.config.entropy == "learned"
        return jnp.exp(weights.log_alpha) if learned else jnp.float32(self.config.alpha)

    def reward_factor(self, weights: Weights) -> Array:
        """The factor that converts the environment's rewards to the learner's units."""
        scale = self.config.reward_scale
        if self.config.normalize_rewards:
            return scale / normalization.reward_divisor(weights.return_scale)
        return scale

    @property
    def soft(self) -> bool:
        """Whether values include future entropy."""
        return self.config.entropy != "none" and self.config.entropy_in_target

    def value(self, weights: Weights, observations: Observations) -> Array:
        """The lowest critic at the deterministic action [B], in the environment's units."""
        seen = self.see(weights.normalizer, observations)
        actions = self.mode(self.acting(weights)[0], seen)
        return self.q(weights.critics, seen, actions) / self.reward_factor(weights)
