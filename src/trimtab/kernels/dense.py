"""Stacks of dense layers as one call, with a second for their gradients: kernels/stack.h."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from trimtab.kernels.calls import call
from trimtab.types import Array

_ACTIVATIONS = (None, "relu", "tanh")  # In the order of kernels/arithmetic.h.


class Layer(NamedTuple):
    """activation(layer_norm(x W + b)). Its params are W, b and layer norm's scale and bias."""

    layer_norm: bool = False
    activation: str | None = None


class Stack(NamedTuple):
    layers: tuple[Layer, ...]
    precision: str
    epsilon: float  # Of layer norm.


class Operands(NamedTuple):
    """What one network of a call works on."""

    parts: list[Array]  # The parts of its input, each [B, ...], to be concatenated.
    params: Any  # For each layer, a list of arrays.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply(stack: Stack, networks: list[Operands]) -> list[Array]:
    """Each network's outputs [B, O]. It has no forward-mode derivative."""
    return [values[-1] for values in _values(stack, networks, all_values=False)]


def _attributes(stack: Stack) -> dict[str, Any]:
    return {
        "norms": tuple(layer.layer_norm for layer in stack.layers),
        "activations": tuple(_ACTIVATIONS.index(layer.activation) for layer in stack.layers),
        "epsilon": np.float32(stack.epsilon),
        "bfloat16": stack.precision == "bfloat16",
    }


def _values(stack: Stack, networks: list[Operands], all_values: bool) -> list[list[Array]]:
    """Each network's outputs, preceded with `all_values` by what the backward pass needs."""

    def expected(parts: list[Array], params: list[list[Array]]) -> list[Any]:
        shapes: list[tuple[int, ...]] = []
        for layer, (weight, *_) in zip(stack.layers, params, strict=True):
            shape = (len(parts[0]), weight.shape[-1])
            shapes += [shape, shape[:1], shape] if layer.layer_norm else [shape]
        kept = shapes if all_values else shapes[-1:]
        return [jax.ShapeDtypeStruct(shape, np.float32) for shape in kept]

    return call(
        "forward",
        networks,
        [expected(*network) for network in networks],
        **_attributes(stack),
        parts=np.uint32(len(networks[0].parts)),
        all_values=all_values,
    )


@jax.tree_util.register_static
@dataclass(frozen=True)
class Wanted:
    """Which gradients are needed. An actor needs only a critic's gradient for the action."""

    parts: tuple[bool, ...]
    params: bool


def _forward(stack: Stack, networks: list[Operands]) -> tuple[list[Array], Any]:
    def perturbed(tree: Any) -> bool:
        return any(array.perturbed for array in jax.tree.leaves(tree))

    parts, params = zip(*networks, strict=True)
    wanted = Wanted(tuple(map(perturbed, zip(*parts, strict=True))), perturbed(params))
    networks = jax.custom_derivatives.custom_vjp_primal_tree_values(networks)
    values = _values(stack, networks, all_values=True)
    return [one[-1] for one in values], (wanted, networks, values)


def _backward(stack: Stack, saved: Any, gradients: list[Any]) -> tuple[list[Any]]:
    wanted, networks, values = saved
    gradients = [
        np.zeros(one.shape, np.float32) if isinstance(one, SymbolicZero) else one
        for one in gradients
    ]
    expected = [
        Operands(
            [part if read else None for part, read in zip(parts, wanted.parts, strict=True)],
            params if wanted.params else None,
        )
        for parts, params in networks
    ]
    arguments = list(zip(networks, values, gradients, strict=True))
    flags = {"for_parts": wanted.parts, "for_params": wanted.params}
    return (call("backward", arguments, expected, **_attributes(stack), **flags),)


apply.defvjp(_forward, _backward, symbolic_zeros=True)
