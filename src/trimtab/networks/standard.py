"""The built-in network: convolutions for each image, then dense layers over everything."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp

from trimtab import backend
from trimtab.config.common import Config
from trimtab.networks.interface import Inputs, Network
from trimtab.networks.layers import Activation, Arrays, BatchNorm, Conv, Dense, Layer, LayerNorm
from trimtab.types import Array

Stage = dict[str, Layer]  # Layers in order, by the names that their arrays have in files.
Variables = dict[str, Arrays]


@dataclass(frozen=True)
class Architecture:
    """image → encoder; vector → entry; both → trunk; with the action → head."""

    encoder: Stage
    entry: Stage
    trunk: Stage
    head: Stage
    outputs: int

    def network(self) -> Network:
        return Network(self._init, self._apply)

    def forward(self, inputs: Inputs, call: Callable[[str, Layer, Array], Array]) -> Array:
        """The outputs, where `call(name, layer, x)` applies one layer."""

        def through(stage: Stage, x: Array, prefix: str = "") -> Array:
            for name, layer in stage.items():
                x = call(prefix + name, layer, x)
            return x

        features = [through(self.entry, inputs.vector)] if inputs.vector.shape[1] else []
        for name, image in sorted(inputs.images.items()):
            features.append(through(self.encoder, image, f"{name}/").reshape(len(image), -1))
        x = through(self.trunk, jnp.concatenate(features, axis=1))
        if inputs.action is not None:
            x = jnp.concatenate([x, inputs.action], axis=1)
        return through(self.head, x)

    def _init(self, key: Array, inputs: Inputs) -> tuple[Variables, Variables]:
        params: Variables = {}
        state: Variables = {}
        counter = itertools.count()

        def call(name: str, layer: Layer, x: Array) -> Array:
            params[name], state[name] = layer.init(backend.subkey(key, next(counter)), x.shape[-1])
            return layer.apply(params[name], state[name], x, False)[0]

        self.forward(inputs, call)
        return params, state

    def _apply(
        self, params: Variables, state: Variables, inputs: Inputs, training: bool
    ) -> tuple[Array, Variables]:
        state = dict(state)

        def call(name: str, layer: Layer, x: Array) -> Array:
            x, state[name] = layer.apply(params[name], state[name], x, training)
            return x

        return self.forward(inputs, call), state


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
    return Architecture(
        encoder, {"input_batch_norm": BatchNorm()} if batch_norm else {}, trunk, head, outputs
    )
