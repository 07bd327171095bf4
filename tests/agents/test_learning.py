"""Every switch learns a probe whose values and best actions are known."""

import numpy as np
import pytest
from scipy import optimize, stats

from tests.helpers import FAMILIES, FAST, learn, slow_among, train
from tests.probes import Constant, Light, Match

STATES = np.array([[-0.5, 0], [0.5, 0], [-0.5, 1], [0.5, 1]], np.float32)
COOL = dict(alpha=0.002)  # Leaves next to no entropy in the values.
SWITCHES = {
    "td3": ("td3", {}),
    "one critic, no delay, no smoothing": ("ddpg", {}),
    "learned entropy": ("sac", dict(alpha=0.01, target_entropy=-2)),
    "no entropy": ("svg0", {}),
    "entropy in the actor only": ("mepg", dict(entropy="fixed", alpha=0.02)),
    "V network, reward scale": ("sac-v", COOL),
    "crossed critics": ("dq-ac", {}),
    "three critics, ascending the minimum": ("td3", dict(critics=3, actor_ascends="min")),
    "no target actor, layer norm": ("ddqn-ac", dict(layer_norm=True)),
    "batch norm, OU, late action, L2": (
        "ddpg-paper",
        dict(critic_l2=1e-4, actor_lr=3e-4, batch_size=256),
    ),
    "no targets, normalised observations": (
        "dpg",
        dict(batch_norm=False, normalize_observations=True, critic_l2=0, actor_lr=3e-4),
    ),
    "n-step, several environments": ("td3", dict(n_step=3, num_envs=3, updates_per_step=1.5)),
    "priorities, Huber": ("td3", dict(prioritized=True, huber=True)),
    "bfloat16": ("td3", dict(precision="bfloat16")),
    "chunks, normalised rewards": (
        "sprint",
        dict(COOL, updates_per_step=1, chunk_updates=32, actor_hidden=(16, 16)),
    ),
}
# The quick suite checks the other switches' updates against NumPy.
QUICK = {
    "td3",
    "learned entropy",
    "n-step, several environments",
    "bfloat16",
    "chunks, normalised rewards",
}


@pytest.mark.parametrize("switch", slow_among(SWITCHES, *SWITCHES.keys() - QUICK))
def test_a_switch_finds_the_best_action_and_its_value(switch):
    agent, settings = SWITCHES[switch]
    base = dict(smoothing_sigma=0.05, buffer_size=1_500, random_steps=300, actor_lr=1e-3)
    run = train(agent, Match, 2_500, **FAST | base | settings)
    # A policy blind to the state is off by 0.5.
    assert np.abs(run.policy(STATES)[:, 0] - STATES[:, 0]).mean() < 0.15
    np.testing.assert_allclose(run.value(STATES), [1.9, 1.9, 1, 1], atol=0.1)


@pytest.mark.parametrize(
    ("agent", "settings"), [("td3", {}), ("td3", dict(n_step=3)), ("ppo", {}), ("paac", {})]
)
def test_a_time_limit_bootstraps(agent, settings):
    run = learn(agent, Constant, 2_000 if agent == "td3" else 16_000, **settings)
    assert run.value([0]) == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("reward", [1, -1])
def test_bins_reach_a_value_that_no_short_episode_adds_up_to(reward):
    """Three steps earn 2.71 of the 10."""
    settings = dict(bins=51, normalize_rewards=True)
    run = learn("td3", lambda: Constant(3, reward=reward), 2_000, **settings)
    assert run.value([0]) == pytest.approx(10 * reward, abs=0.2)


@FAMILIES
@pytest.mark.parametrize("truncated", [False, True])
def test_a_termination_does_not(agent, truncated):
    run = learn(agent, lambda: Constant(1, True, truncated), 2_000)
    assert run.value([0]) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("agent", slow_among(["sac", "sac-v"], "sac-v"))
def test_the_soft_value_at_a_fixed_temperature(agent):
    """With a constant reward the policy maximises entropy H, so Q = (1 + γαH) / (1 − γ)."""

    def entropy(sigma):
        return stats.norm(0, sigma).entropy() + stats.norm(0, sigma).expect(
            lambda x: -2 * np.log(np.cosh(x)), -20, 20
        )

    most = -optimize.minimize_scalar(lambda sigma: -entropy(sigma), bounds=(0.3, 2)).fun
    run = train(
        agent,
        Constant,
        3_000,
        entropy="fixed",
        alpha=0.5,
        reward_scale=1,
        **FAST | dict(actor_lr=1e-3, critic_lr=1e-3),
    )
    assert run.value([0]) == pytest.approx((1 + 0.9 * 0.5 * most) / 0.1, abs=0.2)


@pytest.mark.slow
def test_the_encoder_learns_from_frames_alone():
    settings = dict(image_size=8, conv_filters=(4, 4), critic_l2=0, actor_lr=3e-4, action_repeat=1)
    settings |= dict(eval_every=250, eval_episodes=50)  # With batch norm the score keeps swinging.
    run = train("ddpg-pixels", Light, 3_000, random_steps=300, **FAST | settings)
    # Ignoring the picture earns 0.75 at best.
    assert max(evaluation.mean for evaluation in run.evaluations) > 0.95


def test_sprint_does_not_depend_on_the_scale_of_rewards_or_observations():
    """Powers of two round alike, so the runs must agree bit for bit."""

    def actions(scale):
        class Scaled(Match):
            def _observe(self):
                return super()._observe() / scale

            def step(self, action):
                observation, reward, *rest = super().step(action)
                return observation, reward * scale, *rest

        run = train("sprint", Scaled, 1_600, chunk_updates=8, random_steps=200)
        return run.policy(STATES / scale), run.value(STATES / scale) / scale

    plain, *scaled = (np.column_stack(actions(scale)) for scale in (1, 1024, 1 / 1024))
    np.testing.assert_array_equal(scaled, [plain] * 2)
