"""What a network is, built in or the user's own."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from trimtab.types import Array


class Inputs(NamedTuple):
    """This is a batch of observations as a network receives it, in float32."""

    vector: Array
    """This array [B, D] joins the flat and one-hot parts in the order of their names.

    The flat parts are normalised if `normalize_observations` is on. A recurrent state comes before
    all parts. After them come the actions of `history`, and then the `critic_only` parts, which an
    actor does not get.
    """
    images: dict[str, Array]
    """This maps each image's name to an array [B, H, W, C]. uint8 images are scaled to [0, 1]."""
    action: Array | None = None
    """Only critics of continuous actions get this array [B, A], in [-1, 1] times `action_scale`."""


class Network(NamedTuple):
    """A network of your own is a pair of pure functions, `init` and `apply`.

    Their `params` are trained. Their `state` holds running statistics, or is `{}`.
    """

    init: Callable[[Array, Inputs], tuple[Any, Any]]
    """`init(key, inputs)` returns the initial `(params, state)`."""
    apply: Callable[[Any, Any, Inputs, bool], tuple[Array, Any]]
    """`apply(params, state, inputs, training)` returns the outputs [B, outputs] and next state."""


Role = Literal["actor", "critic", "value"]
NetworkFactory = Callable[[Role, int], Network]
