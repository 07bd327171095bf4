"""A trained policy, as users call it."""

import os
import secrets
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.agents.model import Model, Net, Normalizer, Weights
from trimtab.config.fields import parse
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.errors import UsageError
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import arrays
from trimtab.seeding import Stream
from trimtab.spaces import Spaces, Unusable
from trimtab.types import Array, Observations

POLICY_FORMAT = arrays.Format("policy", version=1, max_bytes=2**30, max_header_bytes=2**22)


class Acting:
    """What all policies of one run share: the compiled functions and the recorded environment."""

    def __init__(
        self,
        config: OffPolicyConfig,
        spaces: Spaces,
        network: NetworkFactory | None,
        env: dict[str, Any],
    ):
        backend.use_compilation_cache()
        self.config, self.spaces, self.env = config, spaces, env
        # Whatever precision training used, so that an export can give the same actions.
        self.model = Model(config.replace(precision="float32"), spaces, network)
        self.mode, self.sample = jax.jit(self._mode), jax.jit(self._sample)
        self.value = jax.jit(self.model.value)

    def template(self) -> Weights:
        """The weights' structure, shapes and types, without their memory."""
        return jax.eval_shape(lambda: self.model.init(backend.key(0, Stream.INITIALIZATION)))

    def _mode(self, actor: Net, normalizer: Normalizer, observations: Observations) -> Array:
        return self.model.mode(actor, self.model.inputs(normalizer, observations))

    def _sample(
        self, actor: Net, normalizer: Normalizer, observations: Observations, seed: Array
    ) -> Array:
        key = backend.key(seed, Stream.ACTING)
        actions, _ = self.model.sample(actor, self.model.inputs(normalizer, observations), key)
        if self.model.gaussian:
            return actions
        noise = jax.random.normal(key, actions.shape, jnp.float32)
        return jnp.clip(actions + self.config.exploration_sigma * noise, -1, 1)


class Policy:
    """Maps observations to actions in the environment's own action space, on the CPU.

    Get one from `Run.policy`, `Event.policy` or `trimtab.load`.
    """

    def __init__(self, acting: Acting, weights: Weights, step: int):
        self._acting, self._weights = acting, backend.to_host(weights)
        self.step = step
        """The training step at which these weights were taken."""

    def __call__(
        self, observation: Any, *, sample: bool = False, seed: int | None = None
    ) -> np.ndarray:
        """The action for one observation, or the actions for a batch.

        With `sample`, a Gaussian policy draws its action and a deterministic one adds
        `exploration_sigma` noise. The same `seed` gives the same draw.
        """
        batch, single = self._batch(observation)
        if sample:
            seed = (
                secrets.randbits(32)
                if seed is None
                else parse("seed", seed, least=0, most=2**32 - 1)
            )
            weights = self._weights
            actions = self._acting.sample(
                weights.actors[0], weights.normalizer, batch, np.uint32(seed)
            )
        else:
            actions = self._mode(batch)
        scaled = self._acting.spaces.action.scale(actions)
        return scaled[0, ...] if single else scaled

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `trimtab.load` reads."""
        acting = self._acting
        metadata = {
            "agent": acting.config.name,
            "family": "off-policy",
            "settings": acting.config.to_dict(),
            "spaces": acting.spaces.to_dict(),
            "custom_network": acting.model.factory is not None,
            "env": acting.env,
            "step": self.step,
        }
        arrays.write(Path(path), POLICY_FORMAT, arrays.by_name(self._weights), metadata)

    def __repr__(self) -> str:
        return f"<Policy of {self._acting.config.name} at step {self.step:,}>"

    def _mode(self, batch: Observations) -> np.ndarray:
        return np.asarray(
            self._acting.mode(self._weights.actors[0], self._weights.normalizer, batch)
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
