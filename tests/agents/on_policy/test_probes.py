"""Every step and every distribution learns a probe whose best actions are known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import trimtab
from tests.agents.test_learning import STATES
from tests.helpers import box, learn, slow_among
from tests.probes import Constant, Light, Match

SWITCHES = {
    "paac, σ from the state": ("paac", dict(sigma_from_state=True, sigma_function="softplus")),
    "ppo, squashed": ("ppo", dict(distribution="squashed_gaussian")),
    "trpo, full covariance": (
        "trpo",
        dict(distribution="full_gaussian", max_kl=0.05, critic_lr=1e-2),
    ),
    "acktr": ("acktr", dict(max_kl=0.05)),
}


@pytest.mark.parametrize("switch", slow_among(SWITCHES, "paac, σ from the state"))
def test_a_step_finds_the_best_action_and_its_value(switch):
    agent, settings = SWITCHES[switch]
    run = learn(agent, Match, 16_000, initial_sigma=0.3, **settings)
    assert np.abs(run.policy(STATES)[:, 0] - STATES[:, 0]).mean() < 0.1
    np.testing.assert_allclose(run.value(STATES), [1.9, 1.9, 1, 1], atol=0.1)


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([5, 3], start=[-2, -1]), box(2, low=-9, high=9, dtype=np.int64)]
)
def test_discrete_actions_are_learned(space):
    class Steps(gym.ActionWrapper):
        action_space = space

        def action(self, action):
            return [action[0] / 4 + abs(action[1]) * 1j]

    class Distance(Match):
        def step(self, action):
            reward = -abs(action[0] - self.sign)
            observation, _, *rest = super().step([0])
            return observation, reward, *rest

    run = learn("ppo", lambda: Steps(Distance()), 12_000, actor_lr=3e-3)
    np.testing.assert_array_equal(run.policy(STATES), [[-2, 0], [2, 0]] * 2)


class TwoPeaks(Constant):
    """The actions −0.5 and 0.5 are equally good, and what lies between them is not."""

    def step(self, action):
        reward = np.exp(-(((abs(action[0]) - 0.5) / 0.15) ** 2))
        return np.zeros(1, np.float32), reward, True, False, {}


def test_a_mixture_keeps_two_equally_good_actions():
    run = learn("paac", TwoPeaks, 16_000, distribution="gaussian_mixture", entropy_weight=0.2)
    actions = run.policy(np.zeros((2_000, 1)), sample=True, seed=0)[:, 0]
    shares = [np.mean(abs(actions - peak) < 0.2) for peak in (-0.5, 0.5)]
    print(f"\nShares of the two actions: {shares}")
    assert min(shares) > 0.2 and sum(shares) > 0.9


def test_a_shared_network_learns_from_frames_alone():
    frames = dict(pixels=True, image_size=8, conv_kernels=(4, 2), conv_strides=(2, 1))
    rates = dict(optimizer="adam", optimizer_epsilon=1e-5, actor_lr=3e-3, initial_sigma=0.3)
    run = learn("paac-nips", Light, 5_000, **frames | rates)
    # Ignoring the picture earns 0.75 at best.
    assert trimtab.evaluate(run.policy, Light, sample=False).mean > 0.95
