"""The Atari preprocessing of the PAAC paper, on one of ALE's games.

ALE's native vector environment is not used: it is no quicker per step, and reloads the cartridge
for every episode that is given a seed.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from trimtab.errors import UsageError, import_extra
from trimtab.window import ATARI_STACK

SIDE, STACK, REPEAT, MOST_NO_OPS = 84, ATARI_STACK, 4, 30
DESCRIPTION = (
    f"Frames are ALE's grey screen: the maximum of the last two, resized to {SIDE}×{SIDE} by "
    f"nearest neighbour. Feed those of the last {STACK} actions, oldest first. A reset's frame "
    f"fills all. Apply each action {REPEAT} times."
)


def is_game(spec: gym.envs.registration.EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def silence() -> None:
    """ALE prints a banner for every game it makes, and its level is per process."""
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


class Atari(gym.Wrapper):
    """Rewards are the game's own, and an episode is a whole game, whatever its lives."""

    def __init__(self, env: Any):
        super().__init__(env)
        self._ale = env.unwrapped.ale
        self._sticky = self._ale.getFloat("repeat_action_probability") > 0
        self._power_on = self._ale.cloneState()
        height, width = self._ale.getScreenDims()
        rows, columns = ((2 * np.arange(SIDE) + 1) * n // (2 * SIDE) for n in (height, width))
        self._sampled = rows[:, None] * width + columns[None]
        self._screens = np.zeros((2, height, width), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, (STACK, SIDE, SIDE), np.uint8)
        self._frames = np.zeros((STACK, SIDE, SIDE), np.uint8)

    def _play(self, action: Any, frames: int) -> tuple[np.ndarray, float, bool, bool]:
        total = 0.0
        for left in reversed(range(frames)):
            _, reward, terminated, truncated, _ = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                self._screens[:] = self._ale.getScreenGrayscale()
                break
            if left < 2:
                self._ale.getScreenGrayscale(self._screens[left])
        return np.maximum(*self._screens).take(self._sampled), total, terminated, truncated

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
        frame, reward, terminated, truncated = self._play(action, REPEAT)
        self._frames = np.concatenate([self._frames[1:], frame[None]])
        return self._frames, reward, terminated, truncated, {}
