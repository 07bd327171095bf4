"""A convolution as one call, with a second for its gradients: kernels/convolution.h."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.kernels.calls import call
from trimtab.kernels.dense import Wanted
from trimtab.types import Array


class Convolution(NamedTuple):
    kernel: int
    stride: int
    padding: int
    relu: bool
    bfloat16: bool

    def attributes(self) -> dict[str, Any]:
        return {"sizes": self[:3], "relu": self.relu, "bfloat16": self.bfloat16}


def _outputs(layer: Convolution, x: Array, weight: Array, bias: Array) -> Array:
    sides = ((side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in x.shape[1:3])
    expected = jax.ShapeDtypeStruct((len(x), *sides, weight.shape[1]), np.float32)
    return call("convolve", (x, weight, bias), expected, **layer.attributes())


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply(layer: Convolution, x: Array, weight: Array, bias: Array) -> Array:
    """From images [B, H, W, C] to [B, H′, W′, F]. It has no forward-mode derivative."""
    return _outputs(layer, x, weight, bias)


def _forward(layer: Convolution, x: Any, weight: Any, bias: Any) -> tuple[Array, Any]:
    arguments = x.value, weight.value, bias.value
    y = _outputs(layer, *arguments)
    return y, (Wanted((x.perturbed,), weight.perturbed or bias.perturbed), arguments, y)


def _backward(layer: Convolution, saved: Any, gradient: Array) -> tuple[Any, ...]:
    wanted, (x, *params), y = saved
    flags = {"for_x": wanted.parts[0], "for_params": wanted.params}
    expected = x if flags["for_x"] else None, *(p if wanted.params else None for p in params)
    arguments = x, params, y, gradient
    return call("convolve_backward", arguments, expected, **layer.attributes(), **flags)


apply.defvjp(_forward, _backward, symbolic_zeros=True)
