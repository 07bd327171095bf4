"""The built-in network: convolutions for each image, then dense layers over everything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax

from trimtab import backend
from trimtab.config.common import Config
from trimtab.kernels.calls import is_native
from trimtab.networks.interface import Inputs
from trimtab.networks.layers import Activation, Arrays, BatchNorm, Conv, Dense, Layer, LayerNorm
from trimtab.networks.stacks import Member, Stage, through
from trimtab.types import Array

Variables = dict[str, Arrays]


@dataclass(frozen=True)
class Architecture:
    """image → encoder; vector → entry; both → trunk; with the action → head."""

    encoder: Stage
    entry: Stage
    trunk: Stage
    head: Stage
    outputs: int
    native: bool = False

    def forward(self, inputs: Inputs, members: Sequence[Member]) -> list[Array]:
        """Each member's outputs."""

        def run(stage: Stage, *parts: list[Array]) -> list[Array]:
            return through(stage, members, [list(own) for own in zip(*parts, strict=True)])

        copies = len(members)
        features = [run(self.entry, [inputs.vector] * copies)] if inputs.vector.shape[1] else []
        for name, image in sorted(inputs.images.items()):
            encoder = {f"{name}/{key}": layer for key, layer in self.encoder.items()}
            features.append([x.reshape(len(x), -1) for x in run(encoder, [image] * copies)])
        if inputs.action is None:
            return run(self.trunk | self.head, *features)
        return run(self.head, run(self.trunk, *features), [inputs.action] * copies)

    def init(self, key: Array, inputs: Inputs) -> tuple[Variables, Variables]:
        """Only the shapes of `inputs` count."""
        found: list[tuple[str, Layer, int]] = []

        def call(name: str, layer: Layer, x: Array) -> Array:
            found.append((name, layer, x.shape[-1]))
            return layer.apply(*layer.init(key, x.shape[-1]), x, False)[0]

        jax.eval_shape(lambda inputs: self.forward(inputs, [Member(call)]), inputs)
        params: Variables = {}
        state: Variables = {}
        for i, (name, layer, width) in enumerate(found):
            params[name], state[name] = layer.init(backend.subkey(key, i), width)
        return params, state

    def apply_each(
        self, nets: Sequence[tuple[Variables, Variables]], inputs: Inputs, training: bool
    ) -> list[tuple[Array, Variables]]:
        """For each network's params and state, its outputs and its next state."""
        states = [dict(state) for _, state in nets]

        def member(params: Variables, state: Variables) -> Member:
            def call(name: str, layer: Layer, x: Array) -> Array:
                x, state[name] = layer.apply(params[name], state[name], x, training)
                return x

            return Member(call, params if self.native else None)

        members = [member(params, state) for (params, _), state in zip(nets, states, strict=True)]
        return list(zip(self.forward(inputs, members), states, strict=True))


def architecture(
    config: Config,
    hidden: tuple[int, ...],
    outputs: int,
    *,
    last_layer_init: float | None,
    activation: Literal["relu", "tanh"] = "relu",
    action_layer: int | None = None,
    batch_norm: bool = False,
    layer_norm: bool = False,
) -> Architecture:
    """Batch norm covers the input and the layers before the action; with no action, all of them."""
    precision = config.precision
    encoder: Stage = {}
    for i, filters in enumerate(config.conv_filters):
        kernel = config.conv_kernels[i] if config.conv_kernels else 3
        stride = config.conv_strides[i] if config.conv_strides else 2
        padding = kernel // 2 if config.conv_padding else 0
        encoder[f"conv{i}"] = Conv(filters, precision, kernel, stride, padding)
        if batch_norm:
            encoder[f"conv{i}_batch_norm"] = BatchNorm()
        encoder[f"conv{i}_relu"] = Activation("relu")
    trunk: Stage = {}
    head: Stage = {}
    for i, width in enumerate(hidden):
        stage = trunk if action_layer is None or i < action_layer else head
        stage[f"dense{i}"] = Dense(width, precision)
        if batch_norm and stage is trunk:
            stage[f"dense{i}_batch_norm"] = BatchNorm()
        if layer_norm:
            stage[f"dense{i}_layer_norm"] = LayerNorm()
        stage[f"dense{i}_{activation}"] = Activation(activation)
    head["output"] = Dense(outputs, precision, last_layer_init)
    entry: Stage = {"input_batch_norm": BatchNorm()} if batch_norm else {}
    return Architecture(encoder, entry, trunk, head, outputs, is_native(config.kernels))


def with_unit_weights(params: Variables) -> Variables:
    """Rescale to length 1 each unit's weights before a layer norm, so steps keep their effect."""

    def unit(layer: Arrays) -> Arrays:
        squares = (layer["weight"] ** 2).sum(0, keepdims=True)
        return layer | {"weight": layer["weight"] * jax.lax.rsqrt(squares + 1e-12)}

    return {
        name: unit(layer) if f"{name}_layer_norm" in params else layer
        for name, layer in params.items()
    }
