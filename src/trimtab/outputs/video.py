"""Films an evaluation, as MP4 or GIF."""

import contextlib
import itertools
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from trimtab.agents.policy import Policy
from trimtab.envs.source import Source
from trimtab.errors import StorageError, UsageError, import_extra, warn
from trimtab.outputs.camera import AddFrame, Enough, Episodes, show
from trimtab.paths import as_path
from trimtab.runs import files

GIF_RATE, GIF_SIDE, GIF_FRAMES = 25, 320, 1_500  # A GIF is built in memory, so it is kept small.
MP4_RATE = 60


def film(
    policy: Policy, source: Source, path: Path, episodes: Episodes, seconds: float = math.inf
) -> None:
    """Write the episodes one after another as a real-time video, at most `seconds` long."""
    path = as_path(path)
    if (suffix := path.suffix.lower()) not in (".mp4", ".gif"):
        raise UsageError(f"A video's name must end in .mp4 or .gif; got {path}.")
    writer, highest_rate = (_gif, GIF_RATE) if suffix == ".gif" else (_mp4, MP4_RATE)

    @contextlib.contextmanager
    def viewer(rate: float) -> Iterator[AddFrame]:
        frames = itertools.count(1)
        with files.replacing(path) as partial, writer(partial, rate) as write:

            def add(frame: np.ndarray) -> None:
                write(frame)
                if next(frames) >= seconds * rate:
                    raise Enough

            yield add

    show(policy, source, episodes, viewer, highest_rate)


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
        if len(images) == GIF_FRAMES:
            warn(f"A GIF ends after {GIF_FRAMES:,} frames. An MP4 has no such limit.")
            raise Enough
        image = Image.fromarray(frame)
        image.thumbnail((GIF_SIDE, GIF_SIDE))
        images.append(image.quantize(method=Image.Quantize.FASTOCTREE))

    yield add
    with files.writing(path):
        images[0].save(
            path, "GIF", save_all=True, append_images=images[1:], duration=1000 / rate, loop=0
        )
