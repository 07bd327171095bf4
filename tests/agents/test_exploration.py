import jax
import numpy as np
import pytest

import trimtab
from tests.helpers import box, spaces_of
from trimtab.agents.off_policy.agent import OffPolicyAgent
from trimtab.agents.off_policy.model import Model

ENVS = 4_000


def explore(firsts, random=False, **settings):
    """Actions [T, E] of an actor that itself always says zero."""
    config = trimtab.preset("td3").replace(
        hidden=(2,), last_layer_init=0, num_envs=ENVS, **settings
    )
    agent = OffPolicyAgent(Model(config, spaces_of(box(1))))
    state, carry = jax.jit(agent.init)(0)
    act, actions = jax.jit(agent.act), []
    for first in firsts:
        action, _, carry = act(
            agent.model.policy_weights(state.weights),
            carry,
            agent.spaces.zeros(ENVS),
            np.full(ENVS, first),
            random,
        )
        actions.append(action[:, 0])
    return np.array(actions)


def test_gaussian_noise_is_independent_from_step_to_step():
    actions = explore([True, False], exploration_sigma=0.2)
    np.testing.assert_allclose(np.cov(actions), np.eye(2) * 0.04, atol=0.003)


def test_ornstein_uhlenbeck_noise_persists_within_an_episode_only():
    actions = explore([True, False, True], exploration="ou", ou_theta=0.25, exploration_sigma=0.1)
    expected = 0.01 * np.array([[1, 0.75, 0], [0.75, 1 + 0.75**2, 0], [0, 0, 1]])
    np.testing.assert_allclose(np.cov(actions), expected, atol=0.001)


def test_the_warm_up_is_uniform():
    (actions,) = explore([True], random=True)
    assert np.quantile(actions, [0, 0.25, 0.75, 1]) == pytest.approx([-1, -0.5, 0.5, 1], abs=0.04)
