import numpy as np
import pytest

from tests.envs.test_libraries import collect, collecting
from tests.helpers import needs_opengl, train
from tests.probes import Constant, Light
from trimtab import UsageError


class Clock(Light):
    """Its picture's brightness is its step. An episode lasts five."""

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        return np.zeros(1), self.t, False, self.t == 5, {}

    def render(self):
        return np.full((30, 40, 3), self.t, np.uint8)


@pytest.mark.parametrize(
    ("settings", "frames", "rewards"),
    [
        (dict(action_repeat=3, stack_repeats=True), [[0, 0, 0], [1, 2, 3], [4, 5, 5]], [6, 9]),
        (
            dict(action_repeat=2, frame_stack=3),
            [[0, 0, 0], [0, 0, 2], [0, 2, 4], [2, 4, 5]],
            [3, 7, 5],
        ),
    ],
)
def test_frames_are_stacked_and_rewards_summed(settings, frames, rewards):
    with collecting(Clock, size=1, pixels=True, image_size=8, **settings) as collector:
        rows = collect(collector, len(rewards))
    seen = [rows[0].observations, *(row.next_observations for row in rows), collector.observations]
    assert [one["observation"][0, 0, 0, ::3].tolist() for one in seen] == [*frames, frames[0]]
    assert [row.rewards[0] for row in rows] == rewards and collector.step == len(rewards)
    assert seen[0]["observation"].shape == (1, 8, 8, 9) and seen[0]["observation"].dtype == np.uint8


def test_an_environment_that_cannot_render_is_refused():
    with pytest.raises(UsageError, match="cannot render"):
        train("td3", Constant, 10, pixels=True)


@needs_opengl
@pytest.mark.parametrize("env", ["InvertedPendulum-v5", "dm_control/cartpole-swingup-v0"])
def test_mujoco_copies_render_as_they_do_alone(env):
    def frames(size):
        with collecting(env, size=size, pixels=True, image_size=32) as collector:
            return collect(collector, 3)[-1].next_observations["observation"][0]

    alone = frames(1)
    assert alone.std() > 5
    np.testing.assert_array_equal(frames(2), alone)
