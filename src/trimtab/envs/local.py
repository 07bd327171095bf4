"""Ordinary environments, stepped one after another in this process."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from trimtab import masks
from trimtab.config.common import Config
from trimtab.envs import atari, goals, masking, normalizers, quirks, rendering
from trimtab.envs.batch import (
    Outcome,
    Traits,
    column,
    reset,
    row,
    scalar,
    scalar_infos,
    unpack_step,
)
from trimtab.envs.describe import describe
from trimtab.envs.preprocessing import action_repeat, is_atari, preprocess
from trimtab.envs.source import Source
from trimtab.errors import UsageError, suggest
from trimtab.types import Observations


class LocalEnvs:
    def __init__(
        self,
        source: Source,
        config: Config,
        size: int,
        first: Any,
        *,
        past_time_limit: bool = False,
    ):
        """`first` is an environment already made from `source`; the others are made here."""
        self.envs: list[Any] = []
        self._hindsight = getattr(config, "hindsight", False)
        objects: set[int] = set()
        with contextlib.ExitStack() as closing:
            for index in range(size):
                env = make_one(source, config) if index else first
                if (identity := id(getattr(env, "unwrapped", env))) in objects:
                    raise not_new(source.name)
                objects.add(identity)
                if source.instance is None:
                    closing.callback(rendering.close, env)
                if config.pixels:
                    rendering.enable_rendering(env, source.name)
                if past_time_limit:
                    quirks.lift_time_limit(env)
                self.envs.append(preprocess(env, source, config, past_time_limit))
            env, limit = self.envs[0], quirks.time_limit(first)
            spaces = describe(source.name, env.observation_space, env.action_space, config)
            if is_atari(source, config) and config.family == "off-policy":
                spaces = atari.as_stack(spaces)
            self.traits = Traits(
                source.name,
                size,
                spaces,
                time_limit=limit and math.ceil(limit / action_repeat(source, config)),
                simulator=quirks.is_simulator(env),
                objects=frozenset(objects),
                cautions=normalizers.cautions_of(self.envs),
            )
            if not quirks.is_ale(env):  # ALE has no masks, and its reset is slow.
                self.traits = masking.with_masks(
                    self.traits,
                    config,
                    lambda: [masking.of_info(reset(env, seed=0)[1])],
                    lambda: [self._own_mask(env)],
                )
            self._taps = [normalizers.tap_rewards(env) for env in self.envs]
            self._closing = closing.pop_all()

    def _own_mask(self, env: Any) -> Any:
        return masks.flat(call_method(env, self.traits.name, masks.METHOD, (), {}))

    def _mask(self, env: Any, info: Any, terminated: Any = False) -> Any:
        if self.traits.spaces.mask == "info":
            return masking.of_info(info)
        return None if np.any(terminated) else self._own_mask(env)

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        spaces, observations = self.traits.spaces, {}
        for index, seed in seeds.items():
            quirks.forget_past_episodes(self.envs[index])
            first, info = reset(self.envs[index], seed=seed)
            batch = spaces.stack([spaces.take(first)])
            given = [self._mask(self.envs[index], info)] if spaces.has_mask_beside else None
            observations[index] = row(masks.added(spaces, batch, given), 0)
            if tap := self._taps[index]:
                tap.take()  # A reset may take steps, as Atari's no-ops are.
        return observations

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        """A simulator's step evicts our code from the CPU caches. So the loop only copies what the
        next step might overwrite, and the checks run afterwards for all environments at once."""
        spaces, size = self.traits.spaces, self.traits.size
        scaled, results = spaces.action.each(spaces.action.scale(actions)), []
        whole: Any = [] if self._hindsight else None
        given: Any = [] if spaces.has_mask_beside else None
        for env, action in itertools.compress(zip(self.envs, scaled, strict=True), active.tolist()):
            result = env.step(action)
            if type(result) is not tuple or len(result) != 5:
                result = unpack_step(result)
            observation, reward, terminated, truncated, info = result
            observation = (
                observation.copy() if type(observation) is np.ndarray else spaces.take(observation)
            )
            if self._hindsight:
                whole.append(goals.plain(info))
            if given is not None:
                given.append(self._mask(env, info, terminated))
            info = info.copy() if type(info) is dict else scalar_infos(info)
            reward = reward if isinstance(reward, float) else scalar(reward, "the reward")
            results.append((observation, reward, terminated, truncated, info))
        seen, earned, ended, cut, infos = zip(*results, strict=True) if results else [()] * 5
        observations = spaces.stack(seen) if results else spaces.zeros(0)
        rewards = np.array(earned, float)
        if not np.vdot(rewards, rewards) < 1e76:
            column(rewards, "the reward", len(rewards))  # This raises the detailed error.
        terminated, truncated = _flags(ended, "terminated"), _flags(cut, "truncated")
        if spaces.mask and results:
            observations = masks.added(spaces, observations, given, terminated | truncated)
        found = [scalar_infos(info) for info in infos]
        if len(results) < size:
            observations = {name: _spread_out(x, active) for name, x in observations.items()}
            rewards, terminated, truncated = (
                _spread_out(x, active) for x in (rewards, terminated, truncated)
            )
            found = [found.pop(0) if stepped else {} for stepped in active]
            whole = whole and [whole.pop(0) if stepped else {} for stepped in active]
        own = normalizers.task_rewards(self._taps, rewards)
        return Outcome(
            observations, rewards, terminated, truncated, active.copy(), found, own, whole
        )

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return [call_method(env, self.traits.name, name, args, kwargs) for env in self.envs]

    def judge(self, index: int, question: goals.Question) -> goals.Answer:
        return judge(self.envs[index], self.traits.name, question)

    def close(self) -> None:
        self._closing.close()


def _flags(values: Sequence[Any], field: str) -> np.ndarray:
    if set(map(type, values)) == {bool}:
        return np.array(values)
    return np.array([scalar(value, field) != 0 for value in values], bool)


def _spread_out(values: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Insert a row of zeros for each environment that did not step."""
    rows = np.zeros((len(active), *values.shape[1:]), values.dtype)
    rows[active] = values
    return rows


def call_method(
    env: Any, env_name: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call the method on the outermost wrapper that has it, or else on the environment itself."""
    for layer in quirks.layers(env):
        if hasattr(layer, name):
            found = getattr(layer, name)
            if not callable(found) and (args or kwargs):
                raise UsageError(f"{name!r} of {env_name} is no method, so it takes no arguments.")
            return found(*args, **kwargs) if callable(found) else found
    raise unknown_method(
        env_name, name, (key for layer in quirks.layers(env) for key in dir(layer))
    )


def judge(env: Any, name: str, question: goals.Question) -> goals.Answer:
    return goals.answer(functools.partial(_attribute, env), name, question)


def _attribute(env: Any, name: str) -> Any:
    return next((getattr(one, name) for one in quirks.layers(env) if hasattr(one, name)), None)


def unknown_method(env_name: str, name: str, known: Iterable[str]) -> UsageError:
    return UsageError(f"{env_name} has no method {name!r}.{suggest(name, known)}")


def not_new(name: str) -> UsageError:
    return UsageError(
        f"{name} must return a new environment on every call. To train on the only one there is, "
        "set eval_every=0 and num_envs=1."
    )


def make_one(source: Source, config: Config, *, render: bool = False) -> Any:
    """An environment that is ready for `preprocess`, and with `render` also for filming."""
    if atari.is_game(source.spec):
        atari.silence()
    return source.make(
        render=render or config.pixels,
        image_size=config.image_size if config.pixels else None,
        defaults=atari.game_kwargs(source.kwargs) if is_atari(source, config) else {},
    )
