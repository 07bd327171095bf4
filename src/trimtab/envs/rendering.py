"""Gets frames out of an environment, with or without a display."""

import contextlib
import ctypes.util
import functools
import importlib
import os
import subprocess
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from trimtab.envs.quirks import is_ale, is_dm_control
from trimtab.errors import UsageError, install_command

# These read MUJOCO_GL as they are imported, which may have been at the top of the user's module.
_CHOOSE_ON_IMPORT = ("mujoco.rendering.classic.gl_context", "mujoco.gl_context")


def frames_per_second(env: Any) -> float:
    if is_dm_control(env):  # Shimmy's render_fps is the step's length in milliseconds.
        return 1 / env.unwrapped.dt
    if is_ale(env):  # The console draws 60 frames a second, whatever render_fps says.
        return 60 / np.mean(env.unwrapped._frameskip)
    return getattr(env, "metadata", {}).get("render_fps") or 30


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def choose_renderer() -> None:
    """Without a display, point SDL and MuJoCo at what draws off-screen."""
    if has_display():
        return
    # Not "dummy", under which highway-env draws nothing.
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
    if not os.environ.get("MUJOCO_GL") and (backend := _working_opengl()):
        os.environ["MUJOCO_GL"] = backend
        for name in _CHOOSE_ON_IMPORT:
            if name in sys.modules:
                context = importlib.reload(sys.modules[name]).GLContext
                vars(sys.modules["mujoco"])["GLContext"] = context


@functools.cache
def _working_opengl() -> str | None:
    """Try backends in a subprocess: one may lack its driver, and a process can choose only once."""
    code = "import mujoco; mujoco.GLContext(1, 1).make_current()"
    for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
        if ctypes.util.find_library(library):
            variables = {**os.environ, "MUJOCO_GL": backend}
            command = [sys.executable, "-P", "-c", code]
            if subprocess.run(command, env=variables, capture_output=True).returncode == 0:
                return backend
    return None


def render_kwargs(spec: gym.envs.registration.EnvSpec, size: int | None) -> dict[str, Any]:
    """Arguments that make an environment render, at the size we need where it can."""
    kwargs: dict[str, Any] = {"render_mode": "rgb_array"}
    sides = {"width": size, "height": size} if size else {}
    if spec.namespace == "dm_control":
        kwargs["render_kwargs"] = {"camera_id": 0, **sides}
    elif str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        kwargs |= sides
    return kwargs


def enable_rendering(env: Any, name: str) -> None:
    if getattr(env, "render_mode", None) == "rgb_array":
        return
    if "rgb_array" not in getattr(env, "metadata", {}).get("render_modes", ()):
        raise UsageError(
            f"The environment {name} cannot render: it has no render mode 'rgb_array'."
        )
    env.unwrapped.render_mode = "rgb_array"


def follow_the_body(env: Any) -> None:
    """Use a MuJoCo model's tracking camera. Gymnasium's default lets a walker leave the frame."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer is not None and renderer.camera_id == -1:
        with contextlib.suppress(KeyError):
            renderer.camera_id = renderer.model.camera("track").id


def render(env: Any) -> np.ndarray:
    """The current frame [H, W, 3] as uint8."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer is not None and renderer.viewer is not None:
        # Gymnasium draws into whichever OpenGL context was made last, another environment's too.
        renderer.viewer.make_context_current()
    try:
        frame = np.asarray(env.render())
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(
            f"Rendering needs the 'video' extra: {install_command('video')} ({error})"
        ) from error
    except Exception as error:
        if renderer is not None or is_dm_control(env):
            error.add_note(
                "Without a display MuJoCo needs EGL or OSMesa; on Debian: apt install libegl1 "
                "libgl1-mesa-dri"
            )
        raise
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise UsageError(
            f"render() must return uint8 RGB of shape (H, W, 3); got {frame.dtype} {frame.shape}."
        )
    return frame[..., :3]


def close(env: Any) -> None:
    renderer = getattr(getattr(env, "unwrapped", env), "mujoco_renderer", None)
    if renderer is not None and renderer.viewer is not None:
        renderer.viewer.make_context_current()  # Or it frees another environment's textures.
    if hasattr(env, "close"):
        env.close()
