"""Plays a policy in one environment, and hands on what that renders."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from trimtab.agents.policy import Policy
from trimtab.envs import cautions, rendering
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import UsageError
from trimtab.evaluation import play
from trimtab.types import Evaluation

AddFrame = Callable[[np.ndarray], None]
# Takes the frames per second, and gives a context with the function that receives the frames.
Viewer = Callable[[float], contextlib.AbstractContextManager[AddFrame]]


class Enough(BaseException):
    """A viewer wants no more frames."""


class _Camera(gym.Wrapper):
    """Sits below action repeat, so that it sees every step of the simulator."""

    def __init__(self, env: gym.Env, add: AddFrame, stride: int):
        super().__init__(env)
        self._add, self._stride, self._steps = add, stride, 0
        self._first: np.ndarray | None = None
        self.moved = False

    def _shoot(self) -> None:
        frame = rendering.render(self.env)
        self._first = frame.copy() if self._first is None else self._first
        self.moved = self.moved or not np.array_equal(frame, self._first)
        self._add(frame)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed)
        self._shoot()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        if self._steps % self._stride == 0:
            self._shoot()
        return result


@dataclasses.dataclass(frozen=True)
class Episodes:
    """The first `count` episodes that `evaluate` plays with these arguments."""

    count: int = 1
    seed: int = 0
    max_steps: int | None = None
    sample: bool | None = None


def show(
    policy: Policy, source: Source, episodes: Episodes, viewer: Viewer, highest_rate: float
) -> Evaluation | None:
    """Pass frames to `viewer`, at most `highest_rate` a second. None if the viewer stops early."""
    config, played = policy._spec.for_envs, None
    with _rendering(policy, source) as env:
        rate = rendering.frames_per_second(env)
        stride = math.ceil(rate / highest_rate)
        with viewer(rate / stride) as add, contextlib.suppress(Enough):
            camera = _Camera(env, add, stride)
            envs = LocalEnvs(dataclasses.replace(source, instance=camera), config, 1, camera)
            played = play(policy, envs, *dataclasses.astuple(episodes))
    if played and not camera.moved:
        cautions.announce(cautions.Caution.STILL_FRAMES, source.name)
    return played


@contextlib.contextmanager
def _rendering(policy: Policy, source: Source) -> Iterator[gym.Env]:
    made = None if source.pool else make_one(source, policy._spec.for_envs, render=True)
    with contextlib.ExitStack() as stack:
        if made is not None:
            stack.callback(rendering.close, made)
        if made is None or is_vector(made):
            raise UsageError(
                f"A video or a window needs a single environment, and {source.name} is a vector "
                "one. Give --env."
            )
        rendering.enable_rendering(made, source.name)
        # A policy that sees images needs the view that it was trained on.
        if not (policy._spec.spaces.has_images or any("camera" in key for key in source.kwargs)):
            rendering.follow_the_body(made)
        yield made
