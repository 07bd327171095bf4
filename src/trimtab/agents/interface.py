"""What training and a policy need of either family."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from trimtab.config.common import Config
from trimtab.kernels.calls import is_native
from trimtab.networks.interface import NetworkFactory
from trimtab.networks.roles import Networks
from trimtab.spaces import Spaces
from trimtab.types import Array, Metrics, Observations, Transitions


class State(NamedTuple):
    training: Any  # The family's `TrainingState`. It has `weights`, `updates` and `metrics`.
    buffer: Any  # Replay, or the rollout.


class Model(Protocol):
    """Pure functions of the weights. Each family has its own named tuple of weights."""

    config: Any
    spaces: Spaces
    networks: Networks

    def init(self, key: Array) -> Any: ...

    def adopt(self, weights: Any, trained_with: Any) -> Any:
        """Weights of the right shapes from another run, made ready to start this one."""

    def evaluated(self, training: Any) -> Any:
        """The weights that a `Policy` gets from this training state."""

    def policy_weights(self, weights: Any) -> Any:
        """The part of the weights that acting needs. It has `net` and `normalizer`."""

    def action(self, actor: Any, observations: Observations) -> Array:
        """The deterministic action [B, A], as the action space's `scale` takes it."""

    def next_memory(self, actor: Any, observations: Observations) -> Array:
        """The recurrent state [B, H] after these observations, or None."""

    def sampled_action(self, actor: Any, observations: Observations, key: Array) -> Array: ...

    def value(self, weights: Any, observations: Observations) -> Array:
        """The discounted return [B] that the agent expects, in the environment's units."""


class Agent(Protocol):
    """A family's algorithm, as pure functions over its model. It holds no arrays."""

    @property
    def serial(self) -> bool:
        """Whether the update leaves all other cores to the native kernels."""

    def init(self, seed: Array, weights: Any = None) -> tuple[Any, Any]:
        """The training state, and what `act` carries from one call to the next."""

    def act(
        self, actor: Any, carry: Any, observations: Observations, first: Array, random: Array
    ) -> tuple[Array, Array, Any]:
        """Return exploring actions [E, A], the raw samples that `observe` stores, and the carry.

        `first` [E] marks where the noise restarts, as in a new episode. `random` marks the warm-up.
        """

    def draws_for(self, actions: np.ndarray) -> np.ndarray:
        """On the host, convert actions that `act` did not choose into raw samples to store."""

    def cut_episodes(self, state: State, cut: Array) -> State:
        """End the open episodes of these environments [E], as a time limit would have."""

    def observe(self, state: State, block: Transitions, rows: Array) -> State:
        """Store the first `rows` rows of a block. Its other rows are padding."""

    def update(self, state: State, pace: Array) -> State:
        """Do one update, with the learning rates multiplied by `pace`."""

    def diagnostics(self, state: State) -> Metrics: ...


def numbers_of(config: Config) -> np.ndarray:
    return np.array(list(config._numbers().values()), np.float32)


def with_numbers[T](model: T, numbers: Array) -> T:
    """A copy of the model whose config holds these traced values as its numeric settings."""
    traced: Any = copy.copy(model)
    values = dict(zip(traced.config._numbers(), numbers, strict=True))
    traced.config = traced.config._unchecked(values)
    return traced


def shared[T](
    build: Callable[[Config, Spaces, NetworkFactory | None], T],
) -> Callable[[Config, Spaces, NetworkFactory | None], T]:
    """Cache `build`, so that runs that differ only in numeric settings share compiled functions.

    A user's network is never shared, since its function may read anything.
    """

    @functools.lru_cache(maxsize=32)
    def built(structure: Config, spaces: Spaces, native: bool) -> T:
        return build(structure, spaces, None)

    def get(config: Config, spaces: Spaces, network: NetworkFactory | None) -> T:
        if network is not None:
            return build(config._structure(), spaces, network)
        return built(config._structure(), spaces, is_native(config.kernels))

    return get
