"""Layers as data, so that one description serves training and export."""

import functools
import itertools
from dataclasses import dataclass
from typing import Literal, Protocol

import jax
import jax.numpy as jnp

from trimtab.backend import matmul
from trimtab.errors import UsageError
from trimtab.types import Array

Arrays = dict[str, Array]
EPSILON = 1e-5
MOMENTUM = 0.99


class Layer(Protocol):
    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        """Parameters and state for inputs whose last axis is `width` long."""

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        """The output and the next state."""


def _row(vector: Array, like: Array) -> Array:
    return jnp.broadcast_to(vector, like.shape)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _uniform(key: Array, inputs: int, outputs: int, bound: Array) -> Arrays:
    drawn = jax.random.uniform(key, (inputs + 1, outputs), jnp.float32, -bound, bound)
    return {"weight": drawn[:-1], "bias": drawn[-1]}


@dataclass(frozen=True)
class Dense:
    width: int
    precision: str
    bound: float | None = None

    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        bound = width**-0.5 if self.bound is None else self.bound
        return _uniform(key, width, self.width, bound), {}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        y = matmul(x, params["weight"], self.precision)
        return y + _row(params["bias"], y), state


@dataclass(frozen=True)
class Conv:
    """A convolution over [B, H, W, C]. The weight is [kernel·kernel·C, filters]."""

    filters: int
    precision: str
    kernel: int = 3
    stride: int = 2
    padding: int = 1

    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        return Dense(self.filters, self.precision).init(key, self.kernel**2 * width)

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        # One product and some slices: JAX 0.10's own convolution has slow gradients on a CPU.
        kernel, stride, weight = self.kernel, self.stride, params["weight"]
        x = jnp.pad(x, ((0, 0), (self.padding,) * 2, (self.padding,) * 2, (0, 0)))
        height, width = ((side - kernel) // stride + 1 for side in x.shape[1:3])
        if min(height, width) < 1:
            raise UsageError(
                f"The image is too small for these convolutions: a kernel of {kernel} meets an "
                f"input of {x.shape[1]}×{x.shape[2]}. Change conv_kernels or conv_strides."
            )
        x = x[:, : (height - 1) * stride + kernel, : (width - 1) * stride + kernel]
        y = self._by_patches(x, weight) if kernel % stride else self._by_blocks(x, weight)
        return y + _row(params["bias"], y), state

    def _by_patches(self, x: Array, weight: Array) -> Array:
        patches = jnp.concatenate(_windows(x, self.kernel, self.stride), axis=-1)
        y = matmul(patches.reshape(-1, len(weight)), weight, self.precision)
        return y.reshape(*patches.shape[:-1], self.filters)

    def _by_blocks(self, x: Array, weight: Array) -> Array:
        """Multiply each stride × stride block by every part of the kernel, then add the shifted
        results. Unlike patches, this never copies a pixel."""
        side, blocks = self.kernel // self.stride, _fold(x, self.stride)
        depth = blocks.shape[-1]
        weight = _fold(weight.reshape(1, self.kernel, self.kernel, -1), self.stride)
        weight = weight.reshape(side**2, depth, self.filters).swapaxes(0, 1).reshape(depth, -1)
        y = matmul(blocks.reshape(-1, depth), weight, self.precision)
        windows = _windows(y.reshape(*blocks.shape[:-1], side**2, self.filters), side, 1)
        return sum(window[..., part, :] for part, window in enumerate(windows))


def _windows(x: Array, side: int, stride: int) -> list[Array]:
    """For each position in the kernel, the slice of x [B, H, W, ...] that it multiplies."""
    height, width = x.shape[1] - side + 1, x.shape[2] - side + 1
    places = itertools.product(range(side), repeat=2)
    return [x[:, i : i + height : stride, j : j + width : stride] for i, j in places]


def _fold(x: Array, side: int) -> Array:
    """[B, H, W, C] to [B, H/side, W/side, side·side·C]."""
    batch, height, width, _ = x.shape
    blocks = x.reshape(batch, height // side, side, width // side, -1).swapaxes(2, 3)
    return blocks.reshape(batch, height // side, width // side, -1)


@dataclass(frozen=True)
class Activation:
    kind: Literal["relu", "tanh"]

    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        return {}, {}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        return jax.nn.relu(x) if self.kind == "relu" else jnp.tanh(x), state


@dataclass(frozen=True)
class LayerNorm:
    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        return {"scale": jnp.ones(width, jnp.float32), "bias": jnp.zeros(width, jnp.float32)}, {}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        y = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + EPSILON)
        return y * _row(params["scale"], y) + _row(params["bias"], y), state


@dataclass(frozen=True)
class BatchNorm:
    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        zeros, ones = jnp.zeros(width, jnp.float32), jnp.ones(width, jnp.float32)
        return {"scale": ones, "bias": zeros}, {"mean": zeros, "variance": ones}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        used = state
        if training:
            axes = tuple(range(x.ndim - 1))
            used = {"mean": x.mean(axes), "variance": x.var(axes)}
            state = {name: MOMENTUM * state[name] + (1 - MOMENTUM) * used[name] for name in state}
        scale = params["scale"] * jax.lax.rsqrt(used["variance"] + EPSILON)
        return (x - _row(used["mean"], x)) * _row(scale, x) + _row(params["bias"], x), state
