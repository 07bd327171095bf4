"""Other people's environments through every command, against the same episodes played by hand."""

import importlib
import json

import envpool
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence

import trimtab
from tests.envs.test_cautions import without_display
from tests.studies.running import record
from trimtab.seeding import Stream, derive_seed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SMALL = "hidden=(16,), rollout_length=32, epochs=1, eval_every=64, eval_episodes=1, out='run'"
GRID = """
import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper

def make():
    return ImgObsWrapper(gym.make("MiniGrid-Empty-Random-5x5-v0", render_mode="rgb_array"))
"""
EPISODES = 8


def python(folder, *words):
    ran = without_display(*words, cwd=folder)
    assert ran.returncode == 0 and "Warning: " not in ran.stderr.replace("UserWarning", ""), (
        ran.stderr
    )
    return ran.stdout


def through_every_command(folder, first_line, env, video=True):
    """The evaluation's returns and lengths, and the exported policy."""
    python(folder, "-c", f"{first_line}; import trimtab; trimtab.train('ppo', {env}, 64, {SMALL})")
    python(folder, "-m", "trimtab", "resume", "run", "--steps", "128")
    assert (record(folder / "run")["status"], record(folder / "run")["step"]) == ("finished", 128)
    words = f"eval run --episodes {EPISODES} --num-envs 1 --json --sample"
    played = json.loads(python(folder, "-m", "trimtab", *words.split(), *["--video=a.gif"] * video))
    python(folder, "-m", "trimtab", "export", "run", "policy.onnx")
    if video:
        with Image.open(folder / "a.gif") as gif:
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
        assert frames[0].std() > 10 and any((frame != frames[0]).any() for frame in frames)
    return list(zip(played["returns"], played["lengths"], strict=True))


def by_hand(folder, reset, step):
    """With the policy's own draws, since an untrained one would only stand or drive straight."""
    policy, exported = (
        trimtab.load(folder / "run"),
        onnxruntime.InferenceSession(folder / "policy.onnx"),
    )
    kinds = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64}
    episodes = []
    for episode in range(EPISODES):
        seed = derive_seed(0, Stream.EVALUATION, episode)
        observation, total, length, ended = reset(seed), 0.0, 0, False
        parts = observation if isinstance(observation, dict) else {"observation": observation}
        feed = {one.name: kinds[one.type]([parts[one.name]]) for one in exported.get_inputs()}
        assert exported.run(None, feed)[0][0] == policy(observation)
        while not ended:
            length += 1
            action = int(
                policy._act(policy._spec.spaces.take_any(observation)[0], seed, length)[0, 0]
            )
            observation, reward, terminated, truncated = step(action)
            total, ended = total + float(reward), terminated or truncated
        episodes.append((total, length))
    assert any(total for total, _ in episodes) and len({length for _, length in episodes}) > 1
    return episodes


def single(env):
    return lambda seed: env.reset(seed=seed)[0], lambda action: env.step(action)[:4]


def test_highway_env(tmp_path):
    played = through_every_command(tmp_path, "import highway_env", "'highway-fast-v0'")
    assert played == by_hand(tmp_path, *single(gym.make("highway_env:highway-fast-v0")))


def test_highway_env_from_pixels(tmp_path):
    words = (
        "train ppo highway_env:highway-fast-v0 --pixels --image-size 16 --steps 32 --eval-every 0"
    )
    python(tmp_path, "-m", "trimtab", *words.split(), "--out", "run")
    assert record(tmp_path / "run")["cautions"] == []


def test_minigrid(tmp_path, monkeypatch):
    (tmp_path / "grid.py").write_text(GRID)
    monkeypatch.syspath_prepend(tmp_path)
    played = through_every_command(tmp_path, "import grid", "grid.make")
    assert played == by_hand(tmp_path, *single(importlib.import_module("grid").make()))


def test_envpools_babyai(tmp_path):
    played = through_every_command(tmp_path, "pass", "'envpool/BabyAI-GoToLocal-v0'", video=False)
    seed = derive_seed(0, Stream.EVALUATION) % 2**30
    pool = envpool.make("BabyAI-GoToLocal-v0", env_type="gymnasium", num_envs=1, seed=seed)

    def first(batch):
        return {name: values[0] for name, values in batch.items()}

    def step(action):
        observation, *rest, _ = pool.step(np.array([action]))
        return first(observation), *(values[0] for values in rest)

    assert played == by_hand(tmp_path, lambda seed: first(pool.reset()[0]), step)
