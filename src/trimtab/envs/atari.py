"""The Atari preprocessing of the PAAC paper, on one of ALE's games.

ALE's native vector environment is not used: it is no quicker per step, and reloads the cartridge
for every episode that is given a seed.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from trimtab.action_spaces import choices
from trimtab.envs import quirks
from trimtab.errors import UsageError, import_extra
from trimtab.spaces import Spaces
from trimtab.window import ATARI_STACK

SIDE, STACK, REPEAT, MOST_NO_OPS = 84, ATARI_STACK, 4, 30
LIFE_LOST = "life_lost"  # A key of `info`.
DESCRIPTION = (
    f"Frames are ALE's grey screen: the maximum of the last two, resized to {SIDE}×{SIDE} by "
    f"nearest neighbour. Feed those of the last {STACK} actions, oldest first. A reset's frame "
    f"fills all. Apply each action {REPEAT} times."
)


def is_game(spec: gym.envs.registration.EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def silence() -> None:
    """ALE prints a banner for every game it makes, and its log level is per process."""
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def game_kwargs(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that `Atari` needs. RAM is merely the cheapest observation to throw away."""
    fixed = {"frameskip": 1, "obs_type": "ram", "sound_obs": False}
    if clash := fixed.keys() & given.keys():
        raise UsageError(
            f"The Atari preprocessing sets {min(clash)} itself. To choose it, set "
            "atari_preprocessing=False."
        )
    return {"repeat_action_probability": 0.0, **fixed}


def as_stack(spaces: Spaces) -> Spaces:
    """Mark the observation as a frame stack, so that replay stores only the newest frame."""
    (part,) = spaces.parts
    # With continuous actions, saved replay buffers hold whole observations.
    if part.layout != "CHW" or not choices(spaces.action):
        return spaces
    return dataclasses.replace(spaces, parts=(dataclasses.replace(part, stack=STACK),))


class Atari(gym.Wrapper):
    """Rewards are the game's own, and an episode is a whole game, with all of its lives."""

    def __init__(self, env: Any, reports_lives: bool):
        super().__init__(env)
        self._ale, self._reports_lives = env.unwrapped.ale, reports_lives
        # If no wrapper needs to see the steps, actions go straight to the emulator.
        wrappers = list(quirks.layers(env))[:-1]
        bare = all(isinstance(one, gym.wrappers.OrderEnforcing) for one in wrappers)
        self._buttons = env.unwrapped._action_set if bare and not env.unwrapped.continuous else None
        self._sticky = self._ale.getFloat("repeat_action_probability") > 0
        self._power_on = self._ale.cloneState()
        height, width = self._ale.getScreenDims()
        rows, columns = ((2 * np.arange(SIDE) + 1) * n // (2 * SIDE) for n in (height, width))
        self._sampled = rows[:, None] * width + columns[None]
        self._screen = np.zeros((height, width), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, (STACK, SIDE, SIDE), np.uint8)
        self._frames = np.zeros((STACK, SIDE, SIDE), np.uint8)

    def _act(self, action: Any, frames: int) -> tuple[float, bool, bool]:
        ale = self._ale
        if self._buttons is not None:  # Once a game is over, `act` does nothing.
            total = sum(map(ale.act, [self._buttons[action]] * frames))
            return float(total), ale.game_over(with_truncation=False), ale.game_truncated()
        total = 0.0
        for _ in range(frames):
            _, reward, terminated, truncated, _ = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return total, terminated, truncated

    def _frame(self) -> np.ndarray:
        self._ale.getScreenGrayscale(self._screen)
        return self._screen.take(self._sampled)

    def _play(self, action: Any, frames: int) -> tuple[np.ndarray, float, bool, bool]:
        total, *ends = self._act(action, frames - 1)
        frame = self._frame()
        if not any(ends):
            last, *ends = self._act(action, 1)
            total += last
            frame = self._frame() if any(ends) else np.maximum(frame, self._frame())
        return frame, total, ends[0], ends[1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # Without sticky actions the seed only picks the no-ops, and going back to a saved state
        # is twenty times quicker than ALE's seeded reset.
        self._ale.restoreState(self._power_on)
        self.env.reset(seed=seed if self._sticky else None)
        no_ops = int(np.random.default_rng(seed).integers(MOST_NO_OPS + 1))
        space = self.action_space
        no_op = np.zeros(space.shape, space.dtype) if space.shape else 0
        self._frames[:] = self._play(no_op, no_ops + 2)[0]  # Two more frames, to have a picture.
        return self._frames, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        frame, reward, terminated, truncated = self._play(action, REPEAT)
        self._frames = np.concatenate([self._frames[1:], frame[None]])
        info = {LIFE_LOST: self._ale.lives() < lives} if self._reports_lives else {}
        return self._frames, reward, terminated, truncated, info
