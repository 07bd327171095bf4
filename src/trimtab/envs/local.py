"""Ordinary environments, stepped one after another in this process."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.config.common import Config
from trimtab.envs import atari, normalizers, quirks, rendering
from trimtab.envs.batch import Outcome, Traits, reset, row, scalar, scalar_infos, unpack_step
from trimtab.envs.describe import describe
from trimtab.envs.preprocessing import action_repeat, is_atari, preprocess
from trimtab.envs.source import Source
from trimtab.errors import UsageError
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
            self.traits = Traits(
                source.name,
                size,
                describe(source.name, env.observation_space, env.action_space, config),
                time_limit=limit and math.ceil(limit / action_repeat(source, config)),
                simulator=quirks.is_simulator(env),
                objects=frozenset(objects),
                cautions=normalizers.cautions_of(self.envs),
            )
            self._taps = [normalizers.tap_rewards(env) for env in self.envs]
            self._closing = closing.pop_all()

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        spaces, observations = self.traits.spaces, {}
        for index, seed in seeds.items():
            quirks.forget_past_episodes(self.envs[index])
            first = reset(self.envs[index], seed=seed)
            observations[index] = row(spaces.stack([spaces.take(first)]), 0)
            if tap := self._taps[index]:
                tap.take()  # A reset may take steps, as Atari's no-ops are.
        return observations

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        spaces, size = self.traits.spaces, self.traits.size
        scaled = spaces.action.scale(actions)
        taken = []
        infos: list[dict[str, float]] = [{}] * size
        rewards, terminated, truncated = np.zeros(size), np.zeros(size, bool), np.zeros(size, bool)
        for i in active.nonzero()[0].tolist():
            observation, reward, has_ended, was_cut, info = unpack_step(
                self.envs[i].step(spaces.action.one(scaled, i))
            )
            taken.append(spaces.take(observation))
            infos[i] = scalar_infos(info)
            rewards[i] = scalar(reward, "the reward")
            terminated[i] = scalar(has_ended, "terminated")
            truncated[i] = scalar(was_cut, "truncated")
        if len(taken) == size:
            observations = spaces.stack(taken)
        else:
            observations = spaces.zeros(size)
            for name, values in (spaces.stack(taken) if taken else {}).items():
                observations[name][active] = values
        own = normalizers.task_rewards(self._taps, rewards)
        return Outcome(observations, rewards, terminated, truncated, active.copy(), infos, own)

    def close(self) -> None:
        self._closing.close()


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
