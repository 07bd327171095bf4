"""Layers as data, so that one description serves training and export."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp

from trimtab.backend import matmul
from trimtab.types import Array

Arrays = dict[str, Array]
EPSILON = 1e-5
MOMENTUM = 0.99
KERNEL, STRIDE, PADDING = 3, 2, 1


class Layer(Protocol):
    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        """Parameters and state for inputs whose last axis is `width` long."""

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        """The output and the next state."""


def _row(vector: Array, like: Array) -> Array:
    return jnp.broadcast_to(vector, like.shape)


@dataclass(frozen=True)
class Dense:
    width: int
    precision: str
    bound: float | None = None

    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        bound = width**-0.5 if self.bound is None else self.bound
        drawn = jax.random.uniform(key, (width + 1, self.width), jnp.float32, -bound, bound)
        return {"weight": drawn[:-1], "bias": drawn[-1]}, {}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        y = matmul(x, params["weight"], self.precision)
        return y + _row(params["bias"], y), state


@dataclass(frozen=True)
class Conv:
    """A 3×3 convolution of stride 2 over [B, H, W, C]. The weight is [3·3·C, filters]."""

    filters: int
    precision: str

    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        return Dense(self.filters, self.precision).init(key, KERNEL * KERNEL * width)

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        # Slices and one product: JAX 0.10's own convolution has slow gradients on a CPU.
        _, height, width, _ = x.shape
        x = jnp.pad(x, ((0, 0), (PADDING, PADDING), (PADDING, PADDING), (0, 0)))
        offsets = [(i, j) for i in range(KERNEL) for j in range(KERNEL)]
        patches = jnp.concatenate(
            [x[:, i : i + height : STRIDE, j : j + width : STRIDE] for i, j in offsets], axis=-1
        )
        rows = patches.reshape(-1, patches.shape[-1])
        y, _ = Dense(self.filters, self.precision).apply(params, state, rows, training)
        return y.reshape(*patches.shape[:-1], self.filters), state


@dataclass(frozen=True)
class Relu:
    def init(self, key: Array, width: int) -> tuple[Arrays, Arrays]:
        return {}, {}

    def apply(
        self, params: Arrays, state: Arrays, x: Array, training: bool
    ) -> tuple[Array, Arrays]:
        return jax.nn.relu(x), state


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
