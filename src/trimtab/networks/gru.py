"""A gated recurrent unit (Cho et al. 2014), with the reset gate applied after the product."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab import backend
from trimtab.networks.interface import Inputs
from trimtab.networks.layers import Dense
from trimtab.networks.standard import Architecture
from trimtab.types import Array


def step(recurrence: dict[str, Array], memory: Array, entered: Array) -> Array:
    """h′ = z h + (1 − z) tanh(xₙ + r hₙ), where r = σ(xᵣ + hᵣ) and z = σ(x_z + h_z).

    `entered` [B, 3H] holds the input's terms xᵣ, x_z and xₙ. `recurrence` maps h to hᵣ, h_z and hₙ.
    """
    recalled, _ = Dense(entered.shape[1], "float32").apply(recurrence, {}, memory, False)
    (x_r, x_z, x_n), (h_r, h_z, h_n) = (jnp.split(x, 3, axis=1) for x in (entered, recalled))
    reset, keep = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
    return keep * memory + (1 - keep) * jnp.tanh(x_n + reset * h_n)


class Gru(NamedTuple):
    entry: Architecture  # Maps the inputs, images included, to x, for all steps in one pass.

    @property
    def size(self) -> int:
        return self.entry.outputs // 3

    def init(self, key: Array, inputs: Inputs) -> dict[str, Any]:
        entry_key, recurrence_key = backend.split(key, 2)
        recurrence, _ = Dense(3 * self.size, "float32").init(recurrence_key, self.size)
        # Units start out remembering for 2 to 50 steps (Tallec and Ollivier 2018).
        keep = jnp.log(jnp.linspace(1, 49, self.size, dtype=jnp.float32))
        recurrence["bias"] = recurrence["bias"].at[self.size : 2 * self.size].set(keep)
        return {"entry": self.entry.init(entry_key, inputs)[0], "recurrence": recurrence}

    def apply(self, params: dict[str, Any], inputs: Inputs, memory: Array, known: Array) -> Array:
        """The state after each step [B, H], given the stored state `memory` before it.

        With `known` [L, N], the steps are N sequences of length L, time first. The stored state is
        used only where `known` is set. Elsewhere it is recomputed, so gradients flow through it.
        """
        entry: Any = params["entry"], {name: {} for name in params["entry"]}
        ((entered, _),) = self.entry.apply_each([entry], inputs, False)
        if known is None:
            return step(params["recurrence"], memory, entered)

        def unroll(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            known, stored, entered = row
            after = step(params["recurrence"], jnp.where(known[:, None], stored, before), entered)
            return after, after

        stored, entered = (x.reshape(*known.shape, -1) for x in (memory, entered))
        return jax.lax.scan(unroll, stored[0], (known, stored, entered))[1].reshape(memory.shape)
