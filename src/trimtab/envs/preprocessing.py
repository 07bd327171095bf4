"""The wrappers that settings put around an environment. A policy records those settings."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from trimtab.config.common import Config
from trimtab.envs import atari, rendering
from trimtab.envs.batch import reset, scalar, unpack_step
from trimtab.envs.source import Source
from trimtab.errors import UsageError


class Preprocessed(gym.Wrapper):
    """Repeats actions and, with `pixels`, observes frames, oldest first along the channels."""

    def __init__(self, env: gym.Env, config: Config, past_time_limit: bool):
        super().__init__(env)
        self._config, self._past_time_limit = config, past_time_limit
        self._per_step = config.action_repeat if config.stack_repeats else 1
        self._depth = self._per_step * config.frame_stack
        self._frames: deque[np.ndarray] = deque(maxlen=self._depth)
        if config.pixels:
            shape = (config.image_size, config.image_size, 3 * self._depth)
            self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def _frame(self) -> np.ndarray:
        image = Image.fromarray(rendering.render(self.env))
        return np.array(image.resize((self._config.image_size,) * 2, Image.Resampling.BOX))

    def _observe(self, observation: Any, frames: list[np.ndarray], wanted: int) -> Any:
        """Add `wanted` frames to the stack; the last one repeats if there are too few."""
        if not self._config.pixels:
            return observation
        frames = frames or [self._frame()]
        self._frames.extend(frames + frames[-1:] * (wanted - len(frames)))
        return np.concatenate(self._frames, axis=2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset(self.env, seed=seed)
        return self._observe(observation, [], self._depth), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, frames = 0.0, []
        for _ in range(self._config.action_repeat):
            observation, reward, terminated, truncated, info = unpack_step(
                self.env.step(action.copy())
            )
            total += scalar(reward, "the reward")
            if self._config.stack_repeats:
                frames.append(self._frame())
            if terminated or (truncated and not self._past_time_limit):
                break
        return (
            self._observe(observation, frames, self._per_step),
            total,
            terminated,
            truncated,
            info,
        )


def needs_preprocessing(config: Config) -> bool:
    return config.pixels or config.action_repeat > 1


def is_atari(source: Source, config: Config) -> bool:
    return config.atari_preprocessing and atari.is_game(source.spec)


def action_repeat(source: Source, config: Config) -> int:
    return atari.REPEAT if is_atari(source, config) else config.action_repeat


def preprocess(env: gym.Env, source: Source, config: Config, past_time_limit: bool) -> gym.Env:
    if not is_atari(source, config):
        return Preprocessed(env, config, past_time_limit) if needs_preprocessing(config) else env
    if needs_preprocessing(config):
        raise UsageError(
            "The Atari preprocessing has its own frames and repeat. To use pixels or "
            "action_repeat, set atari_preprocessing=False."
        )
    return atari.Atari(env, config.terminal_on_life_loss)
