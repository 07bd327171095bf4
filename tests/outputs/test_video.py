import os
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
from PIL import Image

from tests.helpers import needs_opengl, train
from trimtab.cli.main import main


def test_a_gif_plays_in_real_time(finished, tmp_path):
    options = ["--episodes", "1", "--env-kwargs", '{"max_episode_steps": 30}']
    assert main(["eval", str(finished.path), "--video", str(tmp_path / "swing.gif"), *options]) == 0
    with Image.open(tmp_path / "swing.gif") as gif:
        assert gif.n_frames == 16 and gif.info["duration"] in (60, 70)


@needs_opengl
def test_an_mp4_of_mujoco_without_a_display(tmp_path):
    train("td3", "HalfCheetah-v5", 10, out=tmp_path, env_kwargs={"max_episode_steps": 5})
    bare = {
        k: v
        for k, v in os.environ.items()
        if k not in ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    }
    command = [
        sys.executable,
        "-m",
        "trimtab",
        "eval",
        ".",
        "--episodes",
        "1",
        "--video=-i a:b.mp4",
    ]
    subprocess.run(command, cwd=tmp_path, env=bare, check=True)
    decode = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", tmp_path / "-i a:b.mp4", "-f", "rawvideo"]
    raw = subprocess.check_output([*decode, "-pix_fmt", "rgb24", "-"])
    frames = np.frombuffer(raw, np.uint8).reshape(-1, 480, 480, 3)
    assert len(frames) == 6 and frames[0].std() > 10 and not np.array_equal(frames[0], frames[-1])
