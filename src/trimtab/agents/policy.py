"""A trained policy, as users call it."""

import copy
import functools
import os
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from trimtab import backend, masks
from trimtab.agents.interface import Model, numbers_of, shared, with_numbers
from trimtab.agents.off_policy.model import Model as OffPolicyModel
from trimtab.agents.on_policy.model import Model as OnPolicyModel
from trimtab.config.common import Config
from trimtab.config.fields import parse
from trimtab.errors import Unusable, UsageError, warn
from trimtab.networks.interface import NetworkFactory
from trimtab.paths import as_path
from trimtab.runs import arrays
from trimtab.runs.formats import Format
from trimtab.seeding import Stream
from trimtab.spaces import MASK, Spaces
from trimtab.types import Array, Observations
from trimtab.window import ATARI_STACK, MEMORY, Window, newest_frames, seen_spaces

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

        # No numeric setting changes a shape or a deterministic action, so placeholders will do.
        self._plain = plain = with_numbers(model, [1.0] * len(structure._numbers()))
        self.action, self.next_memory = jax.jit(plain.action), jax.jit(plain.next_memory)
        self.sample, self.value = jax.jit(sample), jax.jit(value)

    @functools.cached_property
    def template(self) -> Any:
        """The weights' structure, shapes and types, found without allocating them."""
        return jax.eval_shape(lambda: self._plain.init(backend.key(0, Stream.INITIALIZATION)))


_compile_model = shared(CompiledModel)


class PolicySpec:
    """All of a policy but its weights. `env` is the recorded environment."""

    def __init__(
        self, config: Config, spaces: Spaces, network: NetworkFactory | None, env: dict[str, Any]
    ):
        self.config, self.spaces, self.network, self.env = config, spaces, network, env
        self.sensed = spaces.without(config.critic_only)  # The parts that the policy observes.
        self.seen = seen_spaces(spaces, config)
        # Whether it needs more than the latest observation.
        self.has_state = self.seen.without([MASK]).parts != spaces.parts
        # Always float32, whatever training used, so that an export can give the same actions.
        self.compiled = _compile_model(config.replace(precision="float32"), self.seen, network)
        self.numbers = numbers_of(config)

    @property
    def model(self) -> Any:
        return with_numbers(self.compiled.model, list(self.config._numbers().values()))

    @property
    def for_envs(self) -> Config:
        """The settings with which to open environments for this policy."""
        return self.config.replace(num_workers=0, action_masks=bool(self.spaces.mask))

    def window(self, given: Spaces, size: int) -> Window:
        """A `Window` for acting, without the parts that only critics see."""
        return Window(given, self.seen.without(self.config.critic_only), size)

    @property
    def per_step(self) -> Spaces:
        """The spaces of one step's observation, for a policy that stacks the frames itself."""
        steps = ATARI_STACK if self.env.get("atari") else self.config.frame_stack
        return newest_frames(self.sensed, steps)

    def with_config(self, config: Config) -> "PolicySpec":
        if config._structure() != self.config._structure():
            return PolicySpec(config, self.spaces, self.network, self.env)
        spec = copy.copy(self)
        spec.config, spec.numbers = config, numbers_of(config)
        return spec


class Policy:
    """A policy maps observations to actions in the environment's action space, on the CPU.

    Get one from `Run.policy`, `Event.policy`, `Learner.policy` or `trimtab.load`.
    """

    step: int
    """This is the training step at which these weights were taken."""

    def __init__(self, spec: PolicySpec, weights: Any, step: int):
        self._spec, self._weights = spec, backend.to_host(weights)
        self._actor = spec.compiled.model.policy_weights(self._weights)
        self.step = step

    def __call__(
        self,
        observation: Any,
        *,
        sample: bool = False,
        seed: int | None = None,
        action_mask: Any = None,
    ) -> Any:
        """Return the action for one observation, or the actions for a batch.

        Args:
            observation: An observation as the environment gives it, or a batch of them.
            sample: Draw a random action. A stochastic policy samples its distribution, a
                deterministic one adds `exploration_sigma` noise, and a greedy one is ε-greedy with
                `eval_epsilon`.
            seed: The seed for `sample`. The same seed gives the same draw.
            action_mask: The allowed actions, for a policy whose environment gave its masks beside
                the observation.
        """
        if self._spec.has_state:
            raise UsageError(
                "This policy remembers earlier steps. Call act = policy.start() at each episode's "
                "start, and then act(observation) at each step."
            )
        batch, single = _batch(self._spec.sensed, observation, action_mask)
        return _in_space(self._spec.spaces, self._act(batch, _draw_seed(sample, seed)), single)

    def start(self, *, sample: bool = False, seed: int | None = None) -> Callable[..., Any]:
        """Start an episode, and return a function that maps each step's observation to an action.

        Call that function once per step. It keeps the policy's history, recurrent state and stack
        of frames, so it takes only the newest frame. Given batches, it plays one episode per row,
        in lockstep. It also takes `action_mask`.

        Args:
            sample: Draw random actions, as when the policy is called with `sample`.
            seed: The seed for `sample`. The same seed gives the same draws.
        """
        given = self._spec.per_step
        acting = Acting(self, given, _draw_seed(sample, seed))

        def act(observation: Any, action_mask: Any = None) -> Any:
            batch, single = _batch(given, observation, action_mask)
            return _in_space(given, acting(batch), single)

        return act

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to a file that `trimtab.load` reads."""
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

    def _value(self, observation: Any, mask: Any = None) -> Any:
        batch, single = _batch(self._spec.spaces, observation, mask)
        values = self._first_values(batch)
        return float(values[0]) if single else values

    def _first_values(self, batch: Observations) -> np.ndarray:
        """The values of a batch. A policy with memory takes each as an episode's first step."""
        spec, size = self._spec, _size(batch)
        seen = Window(spec.spaces, spec.seen, size).view(batch, np.ones(size, bool))
        return np.array(spec.compiled.value(spec.numbers, self._weights, seen))


class Acting:
    """A policy in a batch of episodes that began together. With a seed it samples its actions."""

    def __init__(self, policy: Policy, given: Spaces, seed: int | None):
        self._policy, self._given, self._seed = policy, given, seed
        self._steps = 0

    def __call__(self, batch: Observations) -> np.ndarray:
        """The next actions, in the learner's units."""
        policy, size = self._policy, _size(batch)
        if not self._steps:
            self._window, self._size = policy._spec.window(self._given, size), size
        if size != self._size:
            raise UsageError(f"This start() plays {self._size} episode(s), and was given {size}.")
        seen = self._window.view(batch, np.full(size, not self._steps))
        self._steps += 1
        actions, memory = policy._act(seen, self._seed, self._steps), None
        if MEMORY in seen:
            memory = np.asarray(policy._spec.compiled.next_memory(policy._actor, seen))
        self._window.move_on(seen, actions, memory)
        return actions


def _draw_seed(sample: bool, seed: int | None) -> int | None:
    if not sample:
        return None
    return secrets.randbits(32) if seed is None else parse("seed", seed, least=0, most=2**32 - 1)


def _batch(spaces: Spaces, observation: Any, mask: Any) -> tuple[Observations, bool]:
    """The observation as a batch, and whether it was a single one."""
    if mask is not None and not spaces.mask:
        raise UsageError("This policy was trained without action masks, so it takes none.")
    try:
        batch, single = spaces.take_any(observation)
        if mask is None and spaces.has_mask_beside:
            warn(
                "This policy was trained with action masks. Pass action_mask, or it may defy them."
            )
            return batch | {MASK: np.ones((_size(batch), spaces.mask_size), np.uint8)}, single
        given = [mask] if single and mask is not None else mask
        if given is not None and not (hasattr(given, "__len__") and len(given) == _size(batch)):
            raise Unusable(f"{_size(batch)} observations need as many action masks")
        return masks.added(spaces, batch, given), single
    except Unusable as error:
        raise UsageError(f"The policy cannot act: {error}.") from None


def _size(batch: Observations) -> int:
    return len(next(iter(batch.values())))


def _in_space(spaces: Spaces, actions: np.ndarray, single: bool) -> Any:
    scaled = spaces.action.scale(actions)
    return spaces.action.each(scaled)[0] if single else scaled
