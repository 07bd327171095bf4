"""An environment is run as its author meant, or the user is told."""

import os
import random
import subprocess
import sys

import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from PIL import Image

import trimtab
from tests.envs.test_libraries import collect, collecting
from tests.helpers import needs_opengl, train
from tests.probes import Constant, Gambler, Light
from trimtab import UsageError
from trimtab.cli.main import main
from trimtab.envs import rendering

WATCHED = dict(eval_every=16, eval_episodes=1)
CHOICES = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM", "SDL_VIDEODRIVER")


def without_display(*words, cwd=None, **variables):
    bare = {name: value for name, value in os.environ.items() if name not in CHOICES}
    return subprocess.run(
        [sys.executable, *words], cwd=cwd, env=bare | variables, capture_output=True, text=True
    )


def only_warning(match, call):
    with pytest.warns(UserWarning, match=match) as caught:
        result = call()
    assert len(caught) == 1 and caught[0].filename.startswith(os.path.dirname(__file__)[:-4])
    return result


class Dark(Light):
    def render(self):
        return np.zeros((32, 48, 3), np.uint8)


class Frozen(Light):
    def render(self):
        return np.full((32, 48, 3), 99, np.uint8)


@pytest.mark.parametrize("env", [Dark, Frozen])
def test_frames_that_never_change_get_a_warning(env, tmp_path):
    tiny = dict(pixels=True, image_size=8, conv_filters=(2,), out=tmp_path)
    run = only_warning("frames of .* never change", lambda: train("ppo", env, 32, **tiny))
    only_warning("never change", lambda: trimtab.evaluate(run, episodes=10, num_envs=1))


@pytest.mark.filterwarnings("always")
def test_a_video_of_frames_that_never_change_gets_a_warning(tmp_path, capsys):
    train("ppo", Dark, 16, out=tmp_path)
    assert main(["eval", str(tmp_path), "--video", str(tmp_path / "a.gif")]) == 0
    assert capsys.readouterr().err.count("never change") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have a display")
def test_sdl_draws_off_screen_whoever_chose_mujocos_renderer(monkeypatch):
    for name in CHOICES:
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    rendering.choose_renderer()
    assert (os.environ["SDL_VIDEODRIVER"], os.environ["MUJOCO_GL"]) == ("offscreen", "osmesa")


BALL = """
import mujoco
from tests.probes import Constant

class Ball(Constant):
    metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": 10}, "rgb_array"

    def render(self):
        xml = f'<geom size="0.1" rgba="{self.t / 5} 1 0 1"/>'
        model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{xml}</worldbody></mujoco>")
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        with mujoco.Renderer(model, 32, 32) as renderer:
            renderer.update_scene(data)
            return renderer.render()
"""


@needs_opengl
def test_a_video_although_mujoco_was_imported_first(tmp_path):
    (tmp_path / "ball.py").write_text(BALL)
    train("ppo", Constant, 16, out=tmp_path)
    code = "import ball; from trimtab.cli.main import main; "
    code += "main('eval . --env ball:Ball --episodes 1 --video a.gif'.split())"
    ran = without_display("-c", code, cwd=tmp_path)
    assert ran.returncode == 0 and "Warning" not in ran.stderr, ran.stderr
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 6 and np.array(gif.convert("RGB")).max() > 100


def test_dm_control_needs_no_opengl_driver_and_is_silent_here_and_in_a_worker():
    code = "import trimtab; trimtab.train('ppo', 'dm_control/cartpole-swingup-v0', 4, hidden=[2], "
    code += "eval_every=0, progress=False, num_workers=1)"
    ran = without_display("-c", code, __EGL_VENDOR_LIBRARY_FILENAMES="/nonexistent")
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    "task", ["BabyAI-GoToLocal-v0", "MiniGrid-Empty-5x5-v0", "HighwayFast-v0", "CartPole-v1"]
)
def test_a_pools_episodes_equal_envpools_own(task):
    pool = envpool.make(task, env_type="gymnasium", num_envs=1, seed=7)
    choices = np.random.default_rng(0).integers(min(3, pool.action_space.n), size=(1_500, 1))
    pool.reset()
    expected, total, length = [], 0.0, 0
    for choice in choices:
        _, reward, terminated, truncated, _ = pool.step(choice)
        total, length = total + float(reward[0]), length + 1
        if terminated[0] or truncated[0]:
            expected.append((total, length))
            total, length = 0.0, 0
            pool.reset()
    with collecting(f"envpool/{task}", 1, seed=7, agent="ppo") as collector:
        for choice in choices:
            collector.advance(np.float32([choice]))
    assert [episode[:2] for episode in collector.finished] == expected
    assert len(expected) > 2 and any(total for total, _ in expected)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: SyncVectorEnv([lambda: env])])
def test_training_and_evaluation_never_share_an_environment(wrap):
    env = Constant()
    with pytest.raises(UsageError, match="must return a new environment on every call"):
        train("ppo", lambda: wrap(env), 32, **WATCHED)


def test_a_vector_of_one_shared_environment_is_refused():
    env = Constant()
    with pytest.raises(UsageError, match="must return a new environment on every call"):
        train("ppo", SyncVectorEnv([lambda: env] * 2), 32)


def test_normalize_observation_gets_a_warning_at_training_and_at_export(tmp_path):
    remedy = "NormalizeObservation.*normalize_observations=True"
    make = lambda: NormalizeObservation(Constant())  # noqa: E731
    only_warning(remedy, lambda: train("ppo", make, 16, out=tmp_path, **WATCHED))
    only_warning(remedy, lambda: trimtab.export(tmp_path, tmp_path / "policy.onnx"))


def scaled():
    return gym.wrappers.ClipReward(NormalizeReward(Constant(reward=7.0)), -3, 3)


SCALED = {
    "single": (scaled, {}),
    "repeated": (scaled, dict(action_repeat=2)),
    "in workers": (scaled, dict(num_workers=1)),
    "in a vector": (lambda: SyncVectorEnv([scaled] * 2), {}),
    "around a vector": (
        lambda: gym.wrappers.vector.NormalizeReward(
            SyncVectorEnv([lambda: Constant(reward=7.0)] * 2)
        ),
        {},
    ),
}


@pytest.mark.parametrize("case", SCALED)
def test_under_normalize_reward_returns_are_the_tasks_own_and_learning_gets_the_wrappers(case):
    make, settings = SCALED[case]
    with collecting(make, 2, **settings) as collector:
        rows = collect(collector, 12)
    assert {episode.total_reward for episode in collector.finished} == {35}
    assert not any((row.rewards == 7).any() for row in rows)


def test_evaluation_reports_the_tasks_own_return():
    assert train("ppo", scaled, 16, **WATCHED).evaluations[0].mean == 35


def test_normalize_reward_out_of_reach_gets_a_warning():
    make = lambda: AsyncVectorEnv([scaled], context="spawn")  # noqa: E731
    only_warning("scaled ones.*normalize_rewards=True", lambda: train("ppo", make, 16))


class Shuffler(Constant):
    def reset(self, **options):
        random.random()
        return super().reset(**options)


@pytest.mark.parametrize(("env", "workers"), [(Gambler, 0), (Shuffler, 0), (Gambler, 1)])
def test_a_global_generator_gets_a_warning(env, workers):
    only_warning("self.np_random", lambda: train("ppo", env, 16, num_workers=workers, **WATCHED))


class LateGambler(Constant):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30:
            random.random()
        return super().step(action)


def test_a_worker_notices_one_draw_between_two_of_its_looks():
    only_warning("self.np_random", lambda: train("ppo", LateGambler, 64, num_workers=1))
