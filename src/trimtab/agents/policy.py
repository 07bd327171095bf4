"""A trained policy, as users call it."""

import os
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.off_policy.model import Model as OffPolicyModel
from trimtab.agents.on_policy.model import Model as OnPolicyModel
from trimtab.agents.parts import AnyModel
from trimtab.config.common import Config
from trimtab.config.fields import parse
from trimtab.errors import UsageError
from trimtab.networks.interface import NetworkFactory
from trimtab.paths import as_path
from trimtab.runs import arrays
from trimtab.runs.formats import Format
from trimtab.seeding import Stream
from trimtab.spaces import Spaces, Unusable
from trimtab.types import Array, Observations

_MODELS: dict[str, Callable[..., AnyModel]] = {
    "off-policy": OffPolicyModel,
    "on-policy": OnPolicyModel,
}
POLICY_FORMAT = Format("policy", version=1, max_bytes=2**30, max_header_bytes=2**22)


class Acting:
    """What all policies of one run share: the compiled functions and the recorded environment."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        network: NetworkFactory | None,
        env: dict[str, Any],
    ):
        self.config, self.spaces, self.env = config, spaces, env
        # Whatever precision training used, so that an export can give the same actions.
        self.model = _MODELS[config.family](config.replace(precision="float32"), spaces, network)
        self.custom = network is not None
        self.action, self.sample = jax.jit(self.model.action), jax.jit(self._sample)
        self.value = jax.jit(self.model.value)

    def template(self) -> Any:
        """The weights' structure, shapes and types, without their memory."""
        return jax.eval_shape(lambda: self.model.init(backend.key(0, Stream.INITIALIZATION)))

    def _sample(self, actor: Any, observations: Observations, seed: Array, count: Array) -> Array:
        key = backend.key(seed, Stream.ACTING, count)
        return self.model.sampled_action(actor, observations, key)


class Policy:
    """Maps observations to actions in the environment's own action space, on the CPU.

    Get one from `Run.policy`, `Event.policy` or `trimtab.load`.
    """

    step: int
    """The training step at which these weights were taken."""

    def __init__(self, acting: Acting, weights: Any, step: int):
        self._acting, self._weights = acting, backend.to_host(weights)
        self._actor = acting.model.actor(self._weights)
        self.step = step

    def __call__(
        self, observation: Any, *, sample: bool = False, seed: int | None = None
    ) -> np.ndarray:
        """The action for one observation, or the actions for a batch.

        With `sample`, a stochastic policy draws its action and a deterministic one adds
        `exploration_sigma` noise. The same `seed` gives the same draw.
        """
        batch, single = self._batch(observation)
        if sample and seed is None:
            seed = secrets.randbits(32)
        seed = parse("seed", seed, least=0, most=2**32 - 1) if sample else None
        space = self._acting.spaces.action
        scaled = space.scale(self._act(batch, seed))
        return space.one(scaled, 0) if single else scaled

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `trimtab.load` reads."""
        acting = self._acting
        metadata = {
            "agent": acting.config.name,
            "family": acting.config.family,
            "settings": acting.config.to_dict(),
            "spaces": acting.spaces.to_dict(),
            "custom_network": acting.custom,
            "env": acting.env,
            "step": self.step,
        }
        arrays.write(as_path(path), POLICY_FORMAT, arrays.by_name(self._weights), metadata)

    def __repr__(self) -> str:
        return f"<Policy of {self._acting.config.name} at step {self.step:,}>"

    def _act(self, batch: Observations, seed: int | None = None, count: int = 0) -> np.ndarray:
        """Actions in the learner's units: deterministic, or the seed's `count`-th draw."""
        if seed is None:
            return np.asarray(self._acting.action(self._actor, batch))
        return np.asarray(
            self._acting.sample(self._actor, batch, np.uint32(seed), np.uint32(count))
        )

    def _value(self, observation: Any) -> Any:
        batch, single = self._batch(observation)
        values = np.array(self._acting.value(self._weights, batch))
        return float(values[0]) if single else values

    def _batch(self, observation: Any) -> tuple[Observations, bool]:
        """The observation as a batch, and whether it was a single one."""
        spaces = self._acting.spaces
        first = spaces.parts[0]
        try:
            if first.path and isinstance(first.path[0], str) and isinstance(observation, list):
                return spaces.stack([spaces.take(one) for one in observation]), False
            if first.find(observation).ndim > len(first.shape):
                return spaces.take_batch(observation), False
            return spaces.stack([spaces.take(observation)]), True
        except Unusable as error:
            raise UsageError(f"The policy cannot act: {error}.") from None
