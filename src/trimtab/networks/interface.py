"""What a network is, built in or the user's own."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from trimtab.types import Array


class Inputs(NamedTuple):
    """A batch as networks receive it, in float32."""

    vector: Array
    """[B, D]: flat and one-hot parts in the order of their names, normalised if that is on.

    A recurrent state comes before them. After them come the actions of `history`, and then the
    `critic_only` parts, which an actor does not get.
    """
    images: dict[str, Array]
    """[B, H, W, C] by name. uint8 images arrive scaled to [0, 1]."""
    action: Array | None = None
    """[B, A] in [-1, 1], for the critics of continuous actions only."""


class Network(NamedTuple):
    """Two pure functions. `params` are trained; `state` is for running statistics, or is `{}`."""

    init: Callable[[Array, Inputs], tuple[Any, Any]]
    """`init(key, inputs) -> (params, state)`"""
    apply: Callable[[Any, Any, Inputs, bool], tuple[Array, Any]]
    """`apply(params, state, inputs, training) -> (outputs [B, outputs], state)`"""


Role = Literal["actor", "critic", "value"]
NetworkFactory = Callable[[Role, int], Network]
