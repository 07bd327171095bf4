"""Films an evaluation, as MP4 or GIF."""

import contextlib
import dataclasses
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from trimtab.agents.policy import Policy
from trimtab.envs import cautions, rendering
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import StorageError, UsageError, import_extra
from trimtab.evaluation import play
from trimtab.paths import as_path
from trimtab.runs import files

GIF_RATE, GIF_SIDE, GIF_FRAMES = 25, 320, 1_500  # A GIF is built in memory, so it is kept small.
MP4_RATE = 60
AddFrame = Callable[[np.ndarray], None]


class _Camera(gym.Wrapper):
    """Sits below action repeat, so that the film shows every step of the simulator."""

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


def film(
    policy: Policy,
    source: Source,
    path: Path,
    seed: int,
    max_steps: int | None,
    sample: bool | None,
) -> None:
    """Film the first episode that `evaluate` plays with this seed, in real time."""
    path = as_path(path)
    suffix, config = path.suffix.lower(), policy._spec.for_envs
    if suffix not in (".mp4", ".gif"):
        raise UsageError(f"A video's name must end in .mp4 or .gif; got {path}.")
    made = None if source.pool else make_one(source, config, render=True)
    with contextlib.ExitStack() as stack:
        if made is not None:
            stack.callback(rendering.close, made)
        if made is None or is_vector(made):
            raise UsageError(
                f"A video needs a single environment, and {source.name} is a vector one. Give "
                "--env."
            )
        rendering.enable_rendering(made, source.name)
        rate = rendering.frames_per_second(made)
        stride = int(np.ceil(rate / (GIF_RATE if suffix == ".gif" else MP4_RATE)))
        partial = stack.enter_context(files.replacing(path))
        add = stack.enter_context((_gif if suffix == ".gif" else _mp4)(partial, rate / stride))
        camera = _Camera(made, add, stride)
        play(
            policy,
            LocalEnvs(dataclasses.replace(source, instance=camera), config, 1, camera),
            1,
            seed,
            max_steps,
            sample,
        )
    if not camera.moved:
        cautions.announce(cautions.Caution.STILL_FRAMES, source.name)


@contextlib.contextmanager
def _mp4(path: Path, rate: float) -> Iterator[AddFrame]:
    # imageio's own writer starts ffmpeg with a fork, which is unsafe beside JAX's threads.
    program = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    command = [program, "-loglevel", "error", "-y", "-f", "image2pipe", "-c:v", "ppm"]
    command += ["-framerate", str(rate), "-i", "-", "-pix_fmt", "yuv420p", f"file:{path}"]
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg,
    ):

        def add(frame: np.ndarray) -> None:
            even = frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2]  # As H.264 needs.
            assert ffmpeg.stdin is not None
            Image.fromarray(even).save(ffmpeg.stdin, "PPM")

        yield add
    if ffmpeg.wait():
        raise StorageError(f"ffmpeg could not write the video in {path.parent}.")


@contextlib.contextmanager
def _gif(path: Path, rate: float) -> Iterator[AddFrame]:
    images: list[Image.Image] = []

    def add(frame: np.ndarray) -> None:
        if len(images) < GIF_FRAMES:
            image = Image.fromarray(frame)
            image.thumbnail((GIF_SIDE, GIF_SIDE))
            images.append(image.quantize(method=Image.Quantize.FASTOCTREE))

    yield add
    with files.writing(path):
        images[0].save(
            path, "GIF", save_all=True, append_images=images[1:], duration=1000 / rate, loop=0
        )
