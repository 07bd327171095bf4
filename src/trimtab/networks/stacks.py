"""Applies layers in order: one by one, or several at once as a stack for the native kernels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp

from trimtab.kernels import convolution, dense
from trimtab.networks.layers import EPSILON, Activation, Arrays, Conv, Dense, Layer, LayerNorm
from trimtab.types import Array

Stage = dict[str, Layer]  # Layers in order, by the names that their arrays have in files.
Call = Callable[[str, Layer, Array], Array]  # (name, layer, x) → the layer's output


class Member(NamedTuple):
    """One of several networks of one architecture that are applied together."""

    call: Call
    stacked: dict[str, Arrays] | None = None
    """Its params, if the native kernels are in use. `call` applies the layers that they cannot."""


def through(stage: Stage, members: Sequence[Member], inputs: list[list[Array]]) -> list[Array]:
    """Apply a stage to each member's concatenated inputs, and return each member's output."""
    left = list(stage.items())
    while left:
        stacked = [member.stacked for member in members if member.stacked is not None]
        first = left[0][1]
        if stacked and isinstance(first, Dense):
            layers, names = _take_stack(left)
            networks = [
                dense.Operands(parts, [[params[a][b] for a, b in layer] for layer in names])
                for params, parts in zip(stacked, inputs, strict=True)
            ]
            outputs = dense.apply(dense.Stack(layers, first.precision, EPSILON), networks)
        elif stacked and isinstance(first, Conv):
            name, native = _take_convolution(left, first)
            outputs = [
                convolution.apply(native, x, params[name]["weight"], params[name]["bias"])
                for params, (x,) in zip(stacked, inputs, strict=True)
            ]
        else:
            # A Python loop: on a CPU, XLA runs separate networks faster than a `vmap` over them.
            name, layer = left.pop(0)
            joined = (jnp.concatenate(parts, axis=-1) for parts in inputs)
            outputs = [one.call(name, layer, x) for one, x in zip(members, joined, strict=True)]
        inputs = [[output] for output in outputs]
    return [jnp.concatenate(parts, axis=-1) for parts in inputs]


def _take_convolution(
    left: list[tuple[str, Layer]], layer: Conv
) -> tuple[str, convolution.Convolution]:
    """Remove the first layer, and a ReLU that follows it. Also returns its name."""
    name, relu = left[0][0], [one for _, one in left[1:2]] == [Activation("relu")]
    del left[: 1 + relu]
    sizes = layer.kernel, layer.stride, layer.padding
    return name, convolution.Convolution(*sizes, relu, layer.precision == "bfloat16")


def _take_stack(
    left: list[tuple[str, Layer]],
) -> tuple[tuple[dense.Layer, ...], list[list[tuple[str, str]]]]:
    """Remove the layers that make one stack. Also returns the names of each one's params."""
    layers: list[dense.Layer] = []
    names = []
    while left:
        name, layer = left[0]
        if isinstance(layer, Dense):
            layers.append(dense.Layer())
            names.append([(name, "weight"), (name, "bias")])
        elif isinstance(layer, LayerNorm) and layers[-1] == dense.Layer():
            layers[-1] = dense.Layer(layer_norm=True)
            names[-1] += [(name, "scale"), (name, "bias")]
        elif isinstance(layer, Activation) and layers[-1].activation is None:
            layers[-1] = layers[-1]._replace(activation=layer.kind)
        else:
            break
        del left[0]
    return tuple(layers), names
