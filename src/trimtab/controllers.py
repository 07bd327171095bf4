"""Lets any function of the observation play episodes, such as a PID controller or a script."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from trimtab.config.common import Config
from trimtab.envs.batch import reset, scalar, unpack_step
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import Unusable, UsageError


class Tap(gym.Wrapper):
    """Keeps the latest raw observation and, if there is a `listener`, the whole episode."""

    def __init__(self, env: Any):
        self.env, self.latest = env, None  # The base class would insist on a `gym.Env`.
        self._observation_space, self._action_space = env.observation_space, env.action_space
        self.listener: Callable[..., None] | None = None
        self._steps: list[tuple[Any, ...]] = []

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.finish()
        self.latest, info = reset(self.env, seed=seed)
        self._seed, self._first = seed, copy.deepcopy(self.latest)
        return self.latest, info

    def step(self, action: Any) -> Any:
        taken = copy.deepcopy(action)
        self.latest, reward, *flags, _ = result = unpack_step(self.env.step(action))
        if self.listener:
            ends = (scalar(flag, "a flag") != 0 for flag in flags)
            step = copy.deepcopy(self.latest), taken, scalar(reward, "the reward"), *ends
            self._steps.append(step)
        return result

    def finish(self) -> None:
        """Hand the episode to the listener, under Minari's names."""
        if not (self.listener and self._steps):
            return
        observations, actions, rewards, terminations, truncations = zip(*self._steps, strict=True)
        self._steps = []
        self.listener(
            seed=self._seed,
            observations=_stacked(self.observation_space, [self._first, *observations]),
            actions=_stacked(self.action_space, actions),
            rewards=np.array(rewards),
            terminations=np.array(terminations),
            truncations=np.array([*truncations[:-1], truncations[-1] or not terminations[-1]]),
        )


def _stacked(space: Any, values: Any) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(inner, [one[key] for one in values]) for key, inner in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(inner, [one[i] for one in values]) for i, inner in enumerate(space))
    return np.array([np.reshape(one, space.shape) for one in values], space.dtype)


def open_tapped(source: Source, config: Config) -> tuple[LocalEnvs, Tap]:
    """Open one environment, with a `Tap` wrapped around its preprocessing."""
    made = None if source.pool else make_one(source, config)
    if made is None or is_vector(made):
        if made is not None and source.instance is None:
            made.close()
        raise UsageError(
            f"A controller or a recording needs a single environment, and {source.name} is a "
            "vector one."
        )
    envs = LocalEnvs(source, config, 1, made)
    envs.envs[0] = tap = Tap(envs.envs[0])
    return envs, tap


class Controller:
    """Wraps a user's function. Its `start` or `reset`, if any, is called before each episode."""

    def __init__(self, function: Any, envs: LocalEnvs, tap: Tap):
        self._function, self._space, self._tap = function, envs.traits.spaces.action, tap

    def start(self, seed: int) -> Callable[[Any], np.ndarray]:
        function = self._function
        if hasattr(function, "start"):
            function = function.start()
        elif hasattr(function, "reset"):
            function.reset()

        def act(_: Any) -> np.ndarray:
            action = function(self._tap.latest)
            try:
                return self._space.unscale(self._space.take(action, 1, clip=True))
            except Unusable as error:
                raise UsageError(f"The controller does not fit the environment: {error}.") from None

        return act
