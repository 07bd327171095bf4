"""What we know about particular simulators: Gymnasium's own, MuJoCo, dm_control and ALE."""

import contextlib
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

_SIMULATORS = (
    "gymnasium.envs.",
    "gymnasium.wrappers.",
    "shimmy.dm_control",
    "ale_py.env",
    "trimtab.envs.",
)


def _module(env: Any) -> str:
    return type(env).__module__


def is_dm_control(env: Any) -> bool:
    return _module(getattr(env, "unwrapped", env)).startswith("shimmy.dm_control")


def is_ale(env: Any) -> bool:
    return _module(getattr(env, "unwrapped", env)) == "ale_py.env"


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def is_simulator(env: Any) -> bool:
    """Whether replaying actions is known to be harmless. Anyone's wrapper might drive hardware."""
    return all(_module(layer).startswith(_SIMULATORS) for layer in layers(env))


def is_simulator_spec(spec: gym.envs.registration.EnvSpec | None) -> bool:
    """`is_simulator` for environments that live in another process."""
    plain = spec is not None and not spec.additional_wrappers and not spec.kwargs.get("wrappers")
    return plain and spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


def time_limit(env: Any) -> int | None:
    limits = [
        layer._max_episode_steps
        for layer in layers(env)
        if isinstance(layer, gym.wrappers.TimeLimit)
    ]
    if is_ale(env) and (frames := env.unwrapped.ale.getInt("max_num_frames_per_episode")):
        limits.append(math.ceil(frames / np.min(env.unwrapped._frameskip)))
    return min(limits, default=None)


def lift_time_limit(env: Any) -> None:
    """Gymnasium's TimeLimit only sets a flag, but dm_control starts a new episode at its limit."""
    if is_dm_control(env):
        env.unwrapped._env._step_limit = env.unwrapped._env._time_limit = math.inf


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drop notes that users can do nothing about: MuJoCo's on Gymnasium's models, with the log
    file that they would leave, Gymnasium's on EnvPool's spaces, and GLFW's on a missing display."""
    import mujoco

    def show(message: str) -> None:
        if "deprecated" not in message:
            print(f"MuJoCo warning: {message}", file=sys.stderr)

    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(show)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            warnings.filterwarnings("ignore", module="glfw")
            yield
    finally:
        mujoco.set_mju_user_warning(before)


def forget_past_episodes(env: Any) -> None:
    """Rebuild the Box2D world of BipedalWalker and CarRacing, whose contact order carries over."""
    inner = getattr(env, "unwrapped", env)
    if _module(inner).endswith((".box2d.bipedal_walker", ".box2d.car_racing")):
        inner._destroy()
        inner.world = type(inner.world)(gravity=inner.world.gravity)
