"""An agent's networks, with all else that turns observations into actions and values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend, distributions, normalization
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.errors import UsageError
from trimtab.networks import features
from trimtab.networks.interface import Inputs, Network, NetworkFactory, Role
from trimtab.networks.standard import Architecture, architecture
from trimtab.spaces import Spaces
from trimtab.types import Array, Observations

Normalizer = dict[str, normalization.Moments]  # Empty if observations are not normalised.


class Net(NamedTuple):
    """One network's arrays."""

    params: Any
    state: Any


class Weights(NamedTuple):
    """All that an agent has learned. Field names are array names in policy files."""

    actors: tuple[Net, ...]  # The first one acts.
    critics: tuple[Net, ...]
    values: tuple[Net, ...]  # The V network, if there is one.
    log_alpha: Array
    normalizer: Normalizer
    return_scale: normalization.ReturnScale


def lowest(values: Sequence[Array]) -> Array:
    return functools.reduce(jnp.minimum, values)


class Model:
    """Pure functions of `Weights`. It holds no arrays itself."""

    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, factory: NetworkFactory | None = None
    ):
        self.config, self.spaces, self.factory = config, spaces, factory
        self.gaussian = config.policy == "gaussian"
        self.outputs: dict[Role, int] = {
            "actor": spaces.action.size * (1 + self.gaussian),
            "critic": 1,
        }
        if config.value_network:
            self.outputs["value"] = 1
        self.networks = {role: self._network(role) for role in self.outputs}

    def architecture(self, role: Role) -> Architecture:
        config = self.config
        return architecture(
            (config.actor_hidden or config.hidden) if role == "actor" else config.hidden,
            self.outputs[role],
            conv_filters=config.conv_filters,
            action_layer=config.action_layer if role == "critic" else None,
            batch_norm=config.batch_norm,
            layer_norm=config.layer_norm,
            last_layer_init=config.last_layer_init,
            precision=config.precision,
        )

    def _network(self, role: Role) -> Network:
        if self.factory is None:
            return self.architecture(role).network()
        network = self.factory(role, self.outputs[role]) if callable(self.factory) else None
        if not isinstance(network, Network):
            raise UsageError(
                "network must be a function (role, outputs) that returns a trimtab.Network."
            )
        return network

    def init(self, key: Array) -> Weights:
        config, spaces = self.config, self.spaces
        inputs = self.inputs({}, jax.tree.map(jnp.asarray, spaces.zeros(1)))
        action = jnp.zeros((1, spaces.action.size), jnp.float32)

        def nets(role: Role, key: Array, number: int) -> tuple[Net, ...]:
            given = inputs._replace(action=action) if role == "critic" else inputs
            keys = (backend.subkey(key, i) for i in range(number))
            return tuple(Net(*self.networks[role].init(key, given)) for key in keys)

        normalized = [
            p for p in spaces.parts if p.kind == "vector" and config.normalize_observations
        ]
        actor_key, critic_key, value_key = backend.split(key, 3)
        return Weights(
            actors=nets("actor", actor_key, 2 if config.critic_target == "crossed" else 1),
            critics=nets("critic", critic_key, config.critics),
            values=nets("value", value_key, config.value_network),
            log_alpha=jnp.log(jnp.float32(config.alpha if config.entropy == "learned" else 1)),
            normalizer={
                part.name: normalization.init_moments(part.features) for part in normalized
            },
            return_scale=normalization.init_return_scale(),
        )

    def inputs(self, normalizer: Normalizer, observations: Observations) -> Inputs:
        flat = features.flat_parts(self.spaces, observations)
        for name, moments in normalizer.items():
            flat[name] = normalization.standardize(moments, flat[name])
        return features.to_inputs(self.spaces, observations, flat)

    def apply(
        self, role: Role, net: Net, inputs: Inputs, training: bool = False
    ) -> tuple[Array, Any]:
        outputs, state = self.networks[role].apply(net.params, net.state, inputs, training)
        if outputs.shape != (expected := (len(inputs.vector), self.outputs[role])):
            raise UsageError(
                f"The {role} network returns shape {outputs.shape}; it must be {expected}."
            )
        return outputs, state

    def q(self, critic: Net, inputs: Inputs, actions: Array) -> Array:
        """Q(s, a) [B] by the running statistics."""
        return self.apply("critic", critic, inputs._replace(action=actions))[0][:, 0]

    def mode(self, actor: Net, inputs: Inputs) -> Array:
        """The deterministic action [B, A]."""
        return jnp.tanh(self.apply("actor", actor, inputs)[0][:, : self.spaces.action.size])

    def draw(self, outputs: Array, key: Array) -> tuple[Array, Array]:
        """a ~ π and log π(a), from the actor's outputs. A deterministic π reports zeros."""
        if not self.gaussian:
            return jnp.tanh(outputs), jnp.zeros(len(outputs), jnp.float32)
        mean, log_sigma = distributions.gaussian_parameters(outputs)
        noise = jax.random.normal(key, mean.shape, jnp.float32)
        return distributions.squashed_gaussian(mean, log_sigma, noise)

    def sample(self, actor: Net, inputs: Inputs, key: Array) -> tuple[Array, Array]:
        return self.draw(self.apply("actor", actor, inputs)[0], key)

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
        values = [self.q(critic, inputs, actions) for critic in weights.critics]
        return lowest(values) / self.reward_factor(weights)
