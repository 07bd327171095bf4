"""A trained policy, as users call it."""

import copy
import functools
import os
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.interface import Model, numbers_of, shared, with_numbers
from trimtab.agents.off_policy.model import Model as OffPolicyModel
from trimtab.agents.on_policy.model import Model as OnPolicyModel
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

MODELS: dict[str, Callable[..., Model]] = {
    "off-policy": OffPolicyModel,
    "on-policy": OnPolicyModel,
}
POLICY_FORMAT = Format("policy", version=1, max_bytes=2**30, max_header_bytes=2**22)


class CompiledModel:
    def __init__(self, structure: Config, spaces: Spaces, network: NetworkFactory | None):
        self.model = model = MODELS[structure.family](structure, spaces, network)

        def sample(numbers: Array, actor: Any, batch: Observations, draw: Array) -> Array:
            key = backend.key(draw[0], Stream.ACTING, draw[1])
            return with_numbers(model, numbers).sampled_action(actor, batch, key)

        def value(numbers: Array, weights: Any, batch: Observations) -> Array:
            return with_numbers(model, numbers).value(weights, batch)

        self.action = jax.jit(model.action)
        self.sample, self.value = jax.jit(sample), jax.jit(value)

    @functools.cached_property
    def template(self) -> Any:
        """The weights' structure, shapes and types, without their memory."""
        model = with_numbers(self.model, [1.0] * len(self.model.config._numbers()))
        return jax.eval_shape(lambda: model.init(backend.key(0, Stream.INITIALIZATION)))


_compile_model = shared(CompiledModel)


class PolicySpec:
    """All of a policy but its weights. `env` is the recorded environment."""

    def __init__(
        self, config: Config, spaces: Spaces, network: NetworkFactory | None, env: dict[str, Any]
    ):
        self.config, self.spaces, self.network, self.env = config, spaces, network, env
        # Whatever precision training used, so that an export can give the same actions.
        self.compiled = _compile_model(config.replace(precision="float32"), spaces, network)
        self.numbers = numbers_of(config)

    @property
    def model(self) -> Any:
        return with_numbers(self.compiled.model, list(self.config._numbers().values()))

    def with_config(self, config: Config) -> "PolicySpec":
        if config._structure() != self.config._structure():
            return PolicySpec(config, self.spaces, self.network, self.env)
        spec = copy.copy(self)
        spec.config, spec.numbers = config, numbers_of(config)
        return spec


class Policy:
    """Maps observations to actions in the environment's own action space, on the CPU.

    Get one from `Run.policy`, `Event.policy` or `trimtab.load`.
    """

    step: int
    """The training step at which these weights were taken."""

    def __init__(self, spec: PolicySpec, weights: Any, step: int):
        self._spec, self._weights = spec, backend.to_host(weights)
        self._actor = spec.compiled.model.policy_weights(self._weights)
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
        space = self._spec.spaces.action
        scaled = space.scale(self._act(batch, seed))
        return space.each(scaled)[0] if single else scaled

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `trimtab.load` reads."""
        spec = self._spec
        metadata = {
            "agent": spec.config.name,
            "family": spec.config.family,
            "settings": spec.config.to_dict(),
            "spaces": spec.spaces.to_dict(),
            "custom_network": spec.network is not None,
            "env": spec.env,
            "step": self.step,
        }
        arrays.write(as_path(path), POLICY_FORMAT, arrays.by_name(self._weights), metadata)

    def __repr__(self) -> str:
        return f"<Policy of {self._spec.config.name} at step {self.step:,}>"

    def _act(self, batch: Observations, seed: int | None = None, count: int = 0) -> np.ndarray:
        """Actions in the learner's units: deterministic, or the seed's `count`-th draw."""
        if seed is None:
            return np.asarray(self._spec.compiled.action(self._actor, batch))
        draw = np.array([seed, count], np.uint32)
        return np.asarray(self._spec.compiled.sample(self._spec.numbers, self._actor, batch, draw))

    def _value(self, observation: Any) -> Any:
        batch, single = self._batch(observation)
        values = np.array(self._spec.compiled.value(self._spec.numbers, self._weights, batch))
        return float(values[0]) if single else values

    def _batch(self, observation: Any) -> tuple[Observations, bool]:
        """The observation as a batch, and whether it was a single one."""
        try:
            return self._spec.spaces.take_any(observation)
        except Unusable as error:
            raise UsageError(f"The policy cannot act: {error}.") from None
