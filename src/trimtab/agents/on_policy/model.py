"""An on-policy agent's networks, with all else that turns observations into actions and values."""

import copy
from typing import Any, NamedTuple

import jax.numpy as jnp

from trimtab import backend, normalization
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.distributions.discrete import masked
from trimtab.distributions.head import head_for
from trimtab.distributions.interface import Distribution
from trimtab.errors import UsageError
from trimtab.networks.gru import Gru
from trimtab.networks.interface import Inputs, NetworkFactory, Role
from trimtab.networks.roles import Net, Networks, Normalizer, init_normalizer
from trimtab.networks.standard import Architecture, architecture
from trimtab.spaces import MASK, Spaces
from trimtab.types import Array, Observations
from trimtab.window import MEMORY


class Actor(NamedTuple):
    net: Net  # Its outputs: the head's parameters that depend on the state, then V if shared.
    spreads: Array  # The head's parameters that do not depend on the state.
    normalizer: Normalizer
    gru: Any = None  # The params of a recurrent agent's GRU. V reads its state too.

    @property
    def trained(self) -> dict[str, Any]:
        """The arrays that have gradients."""
        return {"net": self.net.params, "spreads": self.spreads} | (
            {} if self.gru is None else {"gru": self.gru}
        )

    def with_trained(self, trained: dict[str, Any]) -> "Actor":
        net = self.net._replace(params=trained["net"])
        return Actor(net, trained["spreads"], self.normalizer, trained.get("gru"))


class Weights(NamedTuple):
    """All that an agent has learned. Field names are array names in policy files."""

    actor: Actor
    value: Net | None  # None if the network is shared.
    return_scale: normalization.ReturnScale


class Model:
    """Pure functions of `Weights`. It holds no arrays itself.

    Networks are never in training mode: a probability ratio needs the function that acted.
    """

    def __init__(
        self, config: OnPolicyConfig, spaces: Spaces, factory: NetworkFactory | None = None
    ):
        self.config, self.spaces, self.head = config, spaces, head_for(config, spaces.action)
        self._free = 0 if config.sigma_from_state else self.head.spreads
        self._from_state = self.head.locations + self.head.spreads - self._free
        outputs = self._from_state + config.shared_network
        architectures: dict[Role, Architecture] = {
            "actor": self._architecture(outputs, config.last_layer_init)
        }
        if not config.shared_network:
            architectures["value"] = self._architecture(1, None)
        size, gru = config.recurrent_size, None
        if config.recurrent:
            options: Any = dict(activation=config.activation, last_layer_init=None)
            gru = Gru(architecture(config, (size,), 3 * size, **options))
        self.networks = Networks(spaces, architectures, factory, config.critic_only, gru)
        if config.policy_step == "kfac" and (factory or spaces.has_images):
            cause = "this one is custom" if factory else "images go through convolutions"
            raise UsageError(
                f"K-FAC needs the built-in dense networks, and {cause}. Use trpo or ppo"
                + ("." if factory else ", or set encoder='flat'.")
            )

    @property
    def for_updates(self) -> "Model":
        """A natural step needs forward-mode derivatives, which the native kernels lack."""
        if not (self.networks.native and self.config._natural):
            return self
        model = copy.copy(self)
        model.networks = self.networks.on_xla()
        return model

    def _architecture(self, outputs: int, last_layer_init: float | None) -> Architecture:
        config = self.config
        return architecture(
            config,
            config.hidden,
            outputs,
            activation=config.activation,
            last_layer_init=last_layer_init,
        )

    def init(self, key: Array) -> Weights:
        actor_key, value_key = backend.split(key, 2)
        actor = Actor(
            self.networks.init("actor", actor_key),
            jnp.zeros(self._free, jnp.float32),
            init_normalizer(self.config, self.spaces),
            self.networks.init_gru(backend.subkey(key, 2)),
        )
        value = None if self.config.shared_network else self.networks.init("value", value_key)
        return Weights(actor, value, normalization.init_return_scale())

    def adopt(self, weights: Weights, trained_with: OnPolicyConfig) -> Weights:
        return weights

    def evaluated(self, training: Any) -> Weights:
        return training.weights

    def policy_weights(self, weights: Weights) -> Actor:
        return weights.actor

    def inputs(self, actor: Actor, observations: Observations, known: Array = None) -> Inputs:
        """The networks' inputs. With `known`, the steps form sequences: see `Gru.apply`."""
        inputs = self.networks.inputs(actor.normalizer, observations)
        if actor.gru is None:
            return inputs
        return self.networks.remembered(actor.gru, inputs, observations[MEMORY], known)

    def next_memory(self, actor: Actor, observations: Observations) -> Array:
        if actor.gru is None:
            return None
        return self.inputs(actor, observations).vector[:, : self.config.recurrent_size]

    def outputs(self, actor: Actor, inputs: Inputs) -> Array:
        return self.networks.apply("actor", actor.net, inputs)[0]

    def parameters(self, actor: Actor, outputs: Array, observations: Observations) -> Array:
        """The distribution's parameters [B, P], from the network's outputs and the spreads."""
        free = jnp.broadcast_to(actor.spreads, (len(outputs), self._free))
        parameters = jnp.concatenate([outputs[:, : self._from_state], free], axis=1)
        return masked(parameters, observations.get(MASK))

    def policy(self, actor: Actor, observations: Observations) -> Distribution:
        outputs = self.outputs(actor, self.inputs(actor, observations))
        return self.head.distribution(self.parameters(actor, outputs, observations))

    def predict(
        self, weights: Weights, observations: Observations, known: Array = None
    ) -> tuple[Distribution, Array]:
        """π, and V [B] in the learner's units. XLA drops whichever goes unused."""
        inputs = self.inputs(weights.actor, observations, known)
        outputs = values = self.outputs(weights.actor, inputs)
        if weights.value is not None:
            values, _ = self.networks.apply("value", weights.value, inputs)
        parameters = self.parameters(weights.actor, outputs, observations)
        return self.head.distribution(parameters), values[:, -1]

    def reward_factor(self, weights: Weights) -> Array:
        """The factor that converts the environment's rewards to the learner's units."""
        if self.config.normalize_rewards:
            return 1 / normalization.reward_divisor(weights.return_scale)
        return 1.0

    def action(self, actor: Actor, observations: Observations) -> Array:
        return self.head.action(self.policy(actor, observations).mode())

    def sampled_action(self, actor: Actor, observations: Observations, key: Array) -> Array:
        return self.head.action(self.policy(actor, observations).sample(key))

    def value(self, weights: Weights, observations: Observations) -> Array:
        return self.predict(weights, observations)[1] / self.reward_factor(weights)
