"""Learning checks that take minutes. Each stops at the first evaluation that passes."""

import gymnasium as gym
import numpy as np
import pytest

import trimtab
from tests.helpers import needs_opengl

pytestmark = pytest.mark.slow


def reaches(score, agent, env, steps, **settings):
    def stop(event):
        if event.evaluation and event.evaluation.mean > score:
            event.stop()

    run = trimtab.train(agent, env, steps, seed=100, callback=stop, progress=False, **settings)
    print(f"\n{agent} on {env}:", {one.step: round(one.mean, 1) for one in run.evaluations})
    return run.evaluations[-1].mean > score


@pytest.mark.parametrize("agent", ["td3", "sac", "ddpg", "sprint"])
def test_pendulum(agent):
    assert reaches(
        -200, agent, "Pendulum-v1", 40_000 if agent == "sprint" else 20_000, eval_every=1_000
    )


@pytest.mark.parametrize(("env", "score"), [("CartPole-v1", 475), ("InvertedPendulum-v5", 950)])
def test_paac_balances(env, score):
    assert reaches(score, "paac", env, 300_000)


def test_dm_controls_cartpole_swingup():
    assert reaches(800, "sprint", "dm_control/cartpole-swingup-v0", 400_000, eval_every=16_000)


@needs_opengl
def test_balancing_from_rendered_frames():
    env, returns = gym.make("InvertedPendulum-v5"), []
    env.action_space.seed(0)
    for seed in range(100):
        env.reset(seed=seed)
        returns.append(0)
        while not (step := env.step(env.action_space.sample()))[2]:
            returns[-1] += step[1]
    # A stronger blind baseline than random play.
    still = []
    for seed in range(100):
        env.reset(seed=seed)
        still.append(next(t for t in range(1_000) if env.step(np.zeros(1))[2]))
    print(f"\nrandom: {np.mean(returns):.1f}, holding still: {np.mean(still):.1f}")
    settings = dict(pixels=True, image_size=32, frame_stack=2, conv_filters=(16, 16), batch_size=64)
    settings |= dict(updates_per_step=0.25, actor_hidden=None)  # Rendering is slow.
    assert reaches(
        1.5 * np.mean(still), "sprint", "InvertedPendulum-v5", 60_000, eval_every=4_000, **settings
    )
