"""Gymnasium's normalising wrappers, whose statistics are in no checkpoint or policy file."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from trimtab.envs.cautions import Caution
from trimtab.envs.quirks import layers

_OF_OBSERVATIONS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_OF_REWARDS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)


class _Tap:
    """Stands in for a `step`, and adds up the rewards that pass."""

    def __init__(self, step: Any):
        self._step = step
        self._total: float | np.ndarray = 0.0

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        self._total = self._total + np.asarray(result[1], float)
        return result

    def take(self) -> np.ndarray:
        total, self._total = self._total, 0.0
        return np.ravel(total)


def tap_rewards(env: Any) -> _Tap | None:
    """Capture the unscaled rewards, if a wrapper rescales them. Learning uses the scaled ones."""
    if not (scaling := [layer for layer in layers(env) if isinstance(layer, _OF_REWARDS)]):
        return None
    inner: Any = scaling[-1].env
    if not isinstance(inner.step, _Tap):  # An instance may have been used before.
        inner.step = _Tap(inner.step)
    inner.step.take()
    return inner.step


def task_rewards(taps: Sequence[_Tap | None], rewards: np.ndarray) -> np.ndarray:
    """The unscaled rewards [E] of the last step. There is a tap per environment, or one for all."""
    if not any(taps):
        return rewards
    shares = zip(taps, np.split(rewards, len(taps)), strict=True)
    return np.concatenate([np.resize(tap.take(), len(own)) if tap else own for tap, own in shares])


def cautions_of(envs: Iterable[Any]) -> set[str]:
    """The cautions about normalising wrappers, in single or vector environments."""
    found: set[str] = set()
    for layer in (layer for env in envs for layer in layers(env)):
        if isinstance(layer, _OF_OBSERVATIONS):
            found.add(Caution.NORMALIZED_OBSERVATIONS)
        elif isinstance(layer, _OF_REWARDS):
            found.add(Caution.NORMALIZED_REWARDS)
        elif isinstance(layer, AsyncVectorEnv):
            if any(layer.call("has_wrapper_attr", "obs_rms")):
                found.add(Caution.NORMALIZED_OBSERVATIONS)
            if any(layer.call("has_wrapper_attr", "return_rms")):
                found |= {Caution.NORMALIZED_REWARDS, Caution.HIDDEN_REWARDS}
    return found
