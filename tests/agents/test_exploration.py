import jax
import numpy as np
import pytest
from scipy import stats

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


def test_a_correlated_warm_up_is_uniform_and_starts_afresh_in_each_episode():
    actions = explore([True, False, False, True], random=True, random_correlation=0.8)
    assert all(stats.kstest(one, stats.uniform(-1, 2).cdf).pvalue > 1e-3 for one in actions)
    behind = np.corrcoef(stats.norm.ppf((1 + np.float64(actions)) / 2))
    assert behind[0] == pytest.approx([1, 0.8, 0.64, 0], abs=0.05)


def test_an_environment_s_warm_up_is_correlated_until_a_reward_above_zero(tmp_path):
    settings = dict(hidden=(2,), num_envs=1_500, learning_starts=9_000, random_correlation=0.9)
    learner = trimtab.Learner("td3", box(1), box(1), **settings)
    seen, never = np.zeros((1_500, 1), np.float32), np.zeros(1_500, bool)
    actions = []
    for rewards in (np.repeat([-1.0, 0.0, 0.1], 500), np.zeros(1_500), np.zeros(1_500)):
        actions.append(learner.act(seen))
        learner.observe(seen, actions[-1], rewards, seen, never, never)
        learner.save(tmp_path, overwrite=True)
        learner = trimtab.Learner.load(tmp_path)
    pairs = zip(actions[1].reshape(3, 500), actions[2].reshape(3, 500), strict=True)
    assert [np.corrcoef(pair)[0, 1] for pair in pairs] == pytest.approx([0.9, 0.9, 0], abs=0.12)
