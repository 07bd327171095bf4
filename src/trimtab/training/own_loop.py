"""Checks what the user's own loop gives a `Learner`, as the adapters check an environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import masks
from trimtab.agents.policy import PolicySpec
from trimtab.config.common import Config, cap_defaults
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.batch import column
from trimtab.envs.describe import describe
from trimtab.envs.goals import plain
from trimtab.envs.local import judge
from trimtab.envs.preprocessing import needs_preprocessing
from trimtab.errors import Unusable, UsageError, warn
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import arrays
from trimtab.training.relabelling import Judge
from trimtab.types import Observations, Transitions

_NAME = "of your own loop"
_OF_TRAIN = (
    *("eval_every", "log_every", "checkpoint_every", "diagnostics_every"),
    *("value_bias", "num_workers"),
)
_BREAKS_IN_A_ROW = 10


def spec_for(
    config: Config,
    settings: Mapping[str, Any],
    observation_space: Any,
    action_space: Any,
    network: NetworkFactory | None,
) -> PolicySpec:
    for name in _OF_TRAIN:
        if name in settings and getattr(config, name):
            raise UsageError(f"{name} is for train. With a Learner, your own loop does that.")
    if needs_preprocessing(config):
        raise UsageError(
            "pixels and action_repeat change the environment, and a Learner has none. Do that in "
            "your loop, and give it the spaces that result."
        )
    if config.anneal and config.anneal_steps is None:
        raise UsageError(
            "A Learner does not know how long it will run, so anneal needs anneal_steps."
        )
    config = cap_defaults(config, num_envs=1, num_workers=0)
    if isinstance(config, OffPolicyConfig) and config.anneal_steps is None:
        config = cap_defaults(config, horizon_growth=1)
    spaces = describe(_NAME, observation_space, action_space, config)
    return PolicySpec(config, spaces, network, {"name": _NAME, "kwargs": {}, "importable": False})


def judge_for(config: Config, goal_env: Any) -> Judge | None:
    if bool(getattr(config, "hindsight", False)) != (goal_env is not None):
        raise UsageError(
            "With a Learner, hindsight=True and goal_env go together. That is the environment, or "
            "any object with its compute_reward."
        )
    name = type(getattr(goal_env, "unwrapped", goal_env)).__name__
    return None if goal_env is None else Judge(name, lambda _, asked: judge(goal_env, name, asked))


def whole_infos(info: Any, size: int) -> list[Any]:
    infos = info if isinstance(info, list | tuple) else [info] * (size if info is None else 1)
    if len(infos) != size:
        raise UsageError(f"With num_envs={size}, info must be a list of as many dicts.")
    return [plain(one or {}) for one in infos]


class OwnSteps:
    def __init__(self, spec: PolicySpec):
        if spec.spaces.has_mask_beside:
            raise UsageError(
                f"This run took its action masks from the environment's {spec.spaces.mask}, and a "
                "Learner takes them from the observation. Go on with trimtab.resume."
            )
        self._spaces, self._size = spec.spaces, spec.config.num_envs
        self.first = np.ones(self._size, bool)  # Whether the next action is its episode's first.
        self._expected: Observations | None = self._spaces.zeros(self._size)
        self.proposed: np.ndarray | None = None  # What `act` chose since the last `observe`.
        self._single, self._breaks = True, 0

    def observations(self, given: Any, step: int) -> Observations:
        try:
            batch, self._single = self._take(given)
        except Unusable as error:
            raise UsageError(f"The learner cannot act at step {step + 1:,}: {error}.") from None
        return batch

    def _take(self, given: Any, over: Any = False) -> tuple[Observations, bool]:
        is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], dict)
        if is_pair and self._spaces.parts[0].path[:1] != (0,):  # Unless its space is a Tuple.
            raise Unusable("this is (observation, info); pass the observation alone")
        batch, single = self._spaces.take_any(given)
        if (size := len(next(iter(batch.values())))) != self._size:
            raise Unusable(f"it was given {size} observation(s), and num_envs is {self._size}")
        return masks.added(self._spaces, batch, over=over), single

    def action(self, actions: np.ndarray) -> Any:
        space = self._spaces.action
        scaled = space.scale(actions)
        self.proposed = actions
        return space.each(scaled)[0] if self._single else scaled

    def transitions(self, step: int, *given: Any) -> tuple[Transitions, np.ndarray, np.ndarray]:
        """Return the transitions, and masks [E] of changed actions and of episodes cut short."""
        observation, action, reward, next_observation, terminated, truncated = given
        size, space, which = self._size, self._spaces.action, ""
        try:
            observations, _ = self._take(observation)
            values = space.take(action, size)
            rewards = column(reward, "the reward", size).astype(np.float32)
            terminated = column(terminated, "terminated", size) != 0
            ended = terminated | (column(truncated, "truncated", size) != 0)
            which = "in next_observation, "
            following, _ = self._take(next_observation, ended)
        except Unusable as error:
            raise UsageError(
                f"The learner cannot store step {step + 1:,}: {which}{error}."
            ) from None
        actions, changed = space.unscale(values), np.ones(size, bool)
        if (proposed := self.proposed) is not None:
            changed = _differ(actions, space.unscale(space.scale(proposed)))
            actions = np.where(changed[:, None], actions, proposed)
        cut = self._broke_off(observations)
        self._expected, self.first, self.proposed = following, ended, None
        valid = np.ones(size, bool)
        new = Transitions(observations, actions, rewards, following, terminated, ended, valid)
        return new, changed, cut

    def starts(self, observations: Observations) -> np.ndarray:
        """Where episodes begin [E], which includes any break from the last `next_observation`."""
        if (expected := self._expected) is None:
            return np.ones(self._size, bool)
        differing = [_differ(observations[name], expected[name]) for name in observations]
        return np.any(differing, axis=0) | self.first

    def _broke_off(self, observations: Observations) -> np.ndarray:
        if self._expected is None:
            return np.ones(self._size, bool)
        cut = self.starts(observations) & ~self.first
        self._breaks = self._breaks + 1 if cut.any() else 0
        if self._breaks == _BREAKS_IN_A_ROW:
            warn(
                "Each observation differs from the next_observation before it, so every step "
                "counts as an episode that was cut off. Read the sensors once per step, and pass "
                "that reading in both places."
            )
        return cut

    def snapshot(self) -> arrays.Named:
        return arrays.by_name({"first": self.first, "observations": self._expected})

    def restore(self, named: arrays.Named) -> None:
        """A folder that `train` wrote lacks these arrays, so its open episodes are cut short."""
        self._expected = arrays.under("observations", named) or None
        self.first = named.get("first", self.first)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second).reshape(len(first), -1).any(1)
