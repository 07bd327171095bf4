import json
import os
import subprocess
import sys

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image

from tests.helpers import needs_opengl, train
from trimtab.cli.main import main


def test_a_gif_plays_in_real_time(finished, tmp_path):
    options = ["--episodes", "1", "--env-kwargs", '{"max_episode_steps": 30}']
    assert main(["eval", str(finished.path), "--video", str(tmp_path / "swing.gif"), *options]) == 0
    with Image.open(tmp_path / "swing.gif") as gif:
        assert gif.n_frames == 16 and gif.info["duration"] in (60, 70)


def test_a_video_of_several_episodes(finished, tmp_path):
    words = f"eval {finished.path} --video {tmp_path}/a.gif --video-episodes 3 --episodes 1"
    assert main([*words.split(), "--env-kwargs", '{"max_episode_steps": 10}']) == 0
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 3 * 6


def test_a_window_shows_the_evaluation_until_it_is_closed(finished, monkeypatch, capsys):
    words = ["eval", str(finished.path), "--episodes", "2", "--json"]
    words += ["--env-kwargs", '{"max_episode_steps": 3}']
    assert main(words) == 0
    unseen, shown = json.loads(capsys.readouterr().out), []
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    window = pygame.display.get_surface
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.surfarray.array3d(window()))
    )
    assert main([*words, "--render"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == pytest.approx(unseen["returns"])
    assert len(shown) == 2 * 4 and not np.array_equal(shown[0], shown[4])
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.QUIT)])
    assert main([*words, "--render"]) == 0
    assert len(shown) == 9 and "closed" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="others always have a display")
def test_without_a_display_a_video_is_proposed(finished, monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert main(["eval", str(finished.path), "--render"]) == 2
    assert "--video" in capsys.readouterr().err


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


def far_away(**options):
    """The cheetah jumps ten metres at its first step."""
    env = gym.make("HalfCheetah-v5", max_episode_steps=1, width=64, height=64, **options)
    return gym.wrappers.TransformAction(
        env, lambda x: env.unwrapped.data.qpos.put(0, 10) or x, None
    )


@needs_opengl
@pytest.mark.parametrize(("options", "seen"), [({}, True), ({"camera_id": -1}, False)])
def test_the_camera_follows_a_walker_unless_the_user_chose_one(options, seen, tmp_path):
    train("td3", far_away, 4, out=tmp_path, env_kwargs=options)
    assert main(["eval", str(tmp_path), "--episodes=1", f"--video={tmp_path}/a.gif"]) == 0
    with Image.open(tmp_path / "a.gif") as film:
        film.seek(film.n_frames - 1)
        red, _, blue = np.array(film.convert("RGB"), int).T
    assert (red - blue > 40).any() == seen  # The cheetah is tan, and the floor is not.
