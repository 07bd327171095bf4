"""A model's networks by role, and the normaliser in front of them."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import normalization
from trimtab.action_spaces import choices
from trimtab.config.common import Config
from trimtab.errors import UsageError
from trimtab.networks import features
from trimtab.networks.gru import Gru
from trimtab.networks.interface import Inputs, Network, NetworkFactory, Role
from trimtab.networks.standard import Architecture
from trimtab.spaces import Spaces
from trimtab.types import Array, Observations

Normalizer = dict[str, normalization.Moments]  # Empty if observations are not normalised.


class Net(NamedTuple):
    """One network's arrays."""

    params: Any
    state: Any


class Networks:
    """A model's networks by role: the built-in architectures, or the user's in their place."""

    def __init__(
        self,
        spaces: Spaces,
        architectures: dict[Role, Architecture],
        factory: NetworkFactory | None,
        critic_only: Sequence[str] = (),
        gru: Gru | None = None,
    ):
        self.architectures, self.factory, self._spaces = architectures, factory, spaces
        self.gru, self._sensed = gru, spaces.without(critic_only).parts
        self._hidden = tuple(part for part in spaces.parts if part.is_under(critic_only))
        # Whether the native kernels are in use. A user's network is always XLA's.
        self.native = factory is None and all(one.native for one in architectures.values())
        roles = architectures if factory is not None else ()
        self._custom = {role: self._custom_network(role) for role in roles}

    def on_xla(self) -> "Networks":
        """The same networks, without the native kernels."""
        networks = copy.copy(self)
        networks.gru = self.gru and Gru(dataclasses.replace(self.gru.entry, native=False))
        networks.native, networks.architectures = (
            False,
            {
                role: dataclasses.replace(one, native=False)
                for role, one in self.architectures.items()
            },
        )
        return networks

    def _custom_network(self, role: Role) -> Network:
        factory = self.factory
        network = factory(role, self.architectures[role].outputs) if callable(factory) else None
        if not isinstance(network, Network):
            raise UsageError(
                "network must be a function (role, outputs) that returns a trimtab.Network."
            )
        return network

    def init(self, role: Role, key: Array) -> Net:
        inputs = self._blank_inputs()
        if self.gru:
            inputs = self._with_memory(inputs, np.zeros((1, self.gru.size), np.float32))
        inputs = self.inputs_of(role, inputs)
        if role == "critic" and not choices(self._spaces.action):
            inputs = inputs._replace(action=np.zeros((1, self._spaces.action.size), np.float32))
        if role in self._custom:  # Under `jit`, the user's function gets JAX's arrays, not NumPy's.
            return Net(*jax.jit(self._custom[role].init)(key, inputs))
        return Net(*self.architectures[role].init(key, inputs))

    def init_gru(self, key: Array) -> Any:
        return self.gru and self.gru.init(key, self._sensed_only(self._blank_inputs()))

    def _blank_inputs(self) -> Inputs:
        shapes = jax.eval_shape(functools.partial(self.inputs, {}), self._spaces.zeros(1))
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)

    def inputs(self, normalizer: Normalizer, observations: Observations) -> Inputs:
        """Observations for the actor alone may lack the parts that only critics see."""
        flat = features.flat_parts(self._spaces, observations)
        for name in sorted(flat.keys() & normalizer.keys()):
            flat[name] = normalization.standardize(normalizer[name], flat[name])
        hidden = (part for part in self._hidden if part.name in observations)
        return features.to_inputs([*self._sensed, *hidden], observations, flat)

    def inputs_of(self, role: Role, inputs: Inputs) -> Inputs:
        """The part of the inputs that a network of this role sees."""
        return (
            self._sensed_only(inputs, self.gru.size if self.gru else 0)
            if role == "actor"
            else inputs
        )

    def _sensed_only(self, inputs: Inputs, memory_size: int = 0) -> Inputs:
        if not self._hidden:
            return inputs
        width = memory_size + sum(part.features for part in self._sensed)
        names = inputs.images.keys() - {part.name for part in self._hidden}
        return Inputs(inputs.vector[:, :width], {name: inputs.images[name] for name in names})

    def remembered(self, params: Any, inputs: Inputs, memory: Array, known: Array) -> Inputs:
        """Prepend the GRU's next state to the inputs, and drop the images that the GRU reads."""
        assert self.gru is not None
        sensed = self._sensed_only(inputs)
        return self._with_memory(inputs, self.gru.apply(params, sensed, memory, known))

    def _with_memory(self, inputs: Inputs, memory: Array) -> Inputs:
        names = inputs.images.keys() & {part.name for part in self._hidden}
        vector = jnp.concatenate([memory, inputs.vector], axis=1)
        return Inputs(vector, {name: inputs.images[name] for name in names})

    def apply(
        self, role: Role, net: Net, inputs: Inputs, training: bool = False
    ) -> tuple[Array, Any]:
        return self.apply_each(role, [net], inputs, training)[0]

    def apply_each(
        self, role: Role, nets: Sequence[Net], inputs: Inputs, training: bool = False
    ) -> list[tuple[Array, Any]]:
        """Each network's outputs and next state. The native kernels give them a thread each."""
        inputs = self.inputs_of(role, inputs)
        if not self._custom:
            return self.architectures[role].apply_each(nets, inputs, training)
        # By default a GPU rounds float32 inputs to TF32. An explicit precision overrides this.
        with jax.default_matmul_precision("highest"):
            results = [self._custom[role].apply(*net, inputs, training) for net in nets]
        expected = (len(inputs.vector), self.architectures[role].outputs)
        for outputs, _ in results:
            if outputs.shape != expected:
                raise UsageError(
                    f"The {role} network returns shape {outputs.shape}; it must be {expected}."
                )
        return results


def init_normalizer(config: Config, spaces: Spaces, tails: bool = False) -> Normalizer:
    parts = [p for p in spaces.parts if p.kind == "vector" and config.normalize_observations]
    return {part.name: normalization.init_moments(part.features, tails) for part in parts}


def update_normalizer(
    spaces: Spaces, normalizer: Normalizer, observations: Observations, valid: Array
) -> Normalizer:
    """Observations and `valid` may have any leading axes."""
    flat = features.flat_parts(spaces, observations)
    return {
        name: normalization.update_moments(moments, flat[name], valid.reshape(-1))
        for name, moments in normalizer.items()
    }
