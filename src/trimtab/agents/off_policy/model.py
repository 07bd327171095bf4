"""An off-policy agent's networks, with all else that turns observations into actions and values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend, normalization
from trimtab.agents.off_policy.actors import ACTORS
from trimtab.agents.off_policy.heads import Categorical, Head, Scalar
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.networks.interface import Inputs, NetworkFactory, Role
from trimtab.networks.roles import Net, Networks, Normalizer, init_normalizer
from trimtab.networks.standard import Architecture, architecture
from trimtab.spaces import Spaces
from trimtab.types import Array, Observations


class PolicyWeights(NamedTuple):
    """The part of the weights that acting needs."""

    net: Net
    normalizer: Normalizer


class Weights(NamedTuple):
    """All that an agent has learned. Field names are array names in policy files."""

    actors: tuple[Net, ...]  # The first one acts.
    critics: tuple[Net, ...]
    values: tuple[Net, ...]  # The V network, if there is one.
    log_alpha: Array
    normalizer: Normalizer
    return_scale: normalization.ReturnScale


class TargetNetworks(NamedTuple):
    """A tuple is empty where the agent keeps none."""

    actors: tuple[Net, ...]
    critics: tuple[Net, ...]
    values: tuple[Net, ...]


class Model:
    """Pure functions of `Weights`. It holds no arrays itself."""

    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, factory: NetworkFactory | None = None
    ):
        self.config, self.spaces = config, spaces
        self.actor, self.gaussian = ACTORS[config.policy], config.policy == "gaussian"
        outputs: dict[Role, int] = {"actor": self.actor.outputs(spaces.action.size)}
        outputs["critic"] = self.head.outputs
        if config.value_network:
            outputs["value"] = self.head.outputs
        architectures = {role: self._architecture(role, n) for role, n in outputs.items()}
        self.networks = Networks(spaces, architectures, factory, config.critic_only)
        self.inputs, self.apply = self.networks.inputs, self.networks.apply

    @property
    def head(self) -> Head:
        config = self.config
        return Categorical(config.bins, config.reward_scale) if config.bins else Scalar()

    def _architecture(self, role: Role, outputs: int) -> Architecture:
        config = self.config
        return architecture(
            config,
            (config.actor_hidden or config.hidden) if role == "actor" else config.hidden,
            outputs,
            activation=config.activation,
            action_layer=config.action_layer if role == "critic" else None,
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
            actors=nets("actor", actor_key, 2 if config.critic_target == "crossed" else 1),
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

    def evaluated(self, training: Any) -> Weights:
        weights = training.weights
        return weights._replace(actors=training.average or weights.actors)

    def policy_weights(self, weights: Weights) -> PolicyWeights:
        return PolicyWeights(weights.actors[0], weights.normalizer)

    def action(self, actor: PolicyWeights, observations: Observations) -> Array:
        return self.mode(actor.net, self.inputs(actor.normalizer, observations))

    def next_memory(self, actor: PolicyWeights, observations: Observations) -> None:
        """It has no recurrent state."""

    def sampled_action(self, actor: PolicyWeights, observations: Observations, key: Array) -> Array:
        """A Gaussian policy's own draw, or a deterministic one's action with Gaussian noise."""
        actions, _ = self.sample(actor.net, self.inputs(actor.normalizer, observations), key)
        if self.gaussian:
            return actions
        noise = jax.random.normal(key, actions.shape, jnp.float32)
        return jnp.clip(actions + self.config.exploration_sigma * noise, -1, 1)

    def q(self, critics: Sequence[Net], inputs: Inputs, actions: Array) -> Array:
        """The lowest Q(s, a) [B] of these critics, by their running statistics."""
        each = self.networks.apply_each("critic", critics, self.with_actions(inputs, actions))
        return functools.reduce(jnp.minimum, [self.head.value(outputs) for outputs, _ in each])

    def with_actions(self, inputs: Inputs, actions: Array) -> Inputs:
        """The critics' inputs."""
        scale = self.config.action_scale
        return inputs._replace(action=actions if scale == 1 else scale * actions)

    def mode(self, actor: Net, inputs: Inputs) -> Array:
        """The deterministic action [B, A]."""
        return self.actor.mode(self.apply("actor", actor, inputs)[0])

    def sample(self, actor: Net, inputs: Inputs, key: Array) -> tuple[Array, Array]:
        return self.actor.sample(self.apply("actor", actor, inputs)[0], key)

    def alpha(self, weights: Weights) -> Array:
        learned = self.config.entropy == "learned"
        return jnp.exp(weights.log_alpha) if learned else jnp.float32(self.config.alpha)

    def reward_factor(self, weights: Weights) -> Array:
        """The learner's units per unit of the environment's reward."""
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
        inputs = self.inputs(weights.normalizer, observations)
        actions = self.mode(weights.actors[0], inputs)
        return self.q(weights.critics, inputs, actions) / self.reward_factor(weights)
