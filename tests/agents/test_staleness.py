import jax
import numpy as np
import pytest

import trimtab
from tests.agents.on_policy.test_steps import setup
from tests.helpers import assert_close, assert_same, train
from tests.probes import Match, box
from trimtab.agents.on_policy import objective, update


@pytest.mark.parametrize(
    ("agent", "base", "no_lag"),
    [
        ("ga3c", "paac", dict(acting_lag=0)),
        ("a3c", "paac", dict(gradient_lag=0)),
        ("gorila", "dqn", dict(gradient_lag=0, chunk_updates=0)),
    ],
)
def test_without_a_lag_each_system_is_its_synchronous_one(agent, base, no_lag):
    same = dict(num_envs=2, actor_lr=0.03, critic_lr=0.03)
    cases = (base, {}), (agent, no_lag), (agent, {})
    plain, reduced, lagging = (
        train(name, "CartPole-v1", 200, **same, **more).policy._weights for name, more in cases
    )
    assert_same(plain, reduced)
    with pytest.raises(AssertionError):
        assert_close(plain, lagging)


@pytest.mark.parametrize("lag", [1, 3])
def test_a_rollout_is_collected_by_the_policy_of_a_lag_ago(lag):
    """With hardly any noise, an action shows which weights took it."""
    settings = dict(num_envs=1, rollout_length=2, initial_sigma=1e-6, actor_lr=0.01, hidden=(4,))
    settings |= dict(acting_lag=lag, normalize_observations=False)
    learner = trimtab.Learner("ga3c", Match.observation_space, Match.action_space, **settings)
    state, modes = np.float32([0.5, 0]), []
    for rollout in range(7):
        modes.append(learner.policy(state)[0])
        for _ in range(2):
            action = learner.act(state)
            assert action[0] == pytest.approx(modes[max(0, rollout - lag)], abs=1e-4)
            learner.observe(state, action, 1.0, state, False, False)
    assert np.abs(np.diff(modes)).min() > 1e-3


def test_a3c_adds_each_environments_gradient_from_the_weights_of_a_lag_ago():
    """RMSProp with a vast ε is plain descent, and a first lag's gradients are from the start."""
    descent = dict(optimizer="rmsprop", optimizer_epsilon=1e8, actor_lr=100, max_gradient_norm=0)
    descent |= dict(normalize_rewards=False, normalize_observations=False)
    model, state, rollout, _ = setup("a3c", box(2), gradient_lag=8, **descent)
    plain, fresh, _, _ = setup("paac", box(2), **descent)
    start, size = state.weights, rollout.valid.shape[1]
    expected = start.actor.net, start.value
    for env in range(size):
        own = jax.tree.map(lambda x, env=env: x[:, env : env + 1], rollout)
        moved = update.update(plain, fresh._replace(weights=start), own, 1.0).weights
        expected = jax.tree.map(
            lambda total, new, old: total + new - old,
            expected,
            (moved.actor.net, moved.value),
            (start.actor.net, start.value),
        )
    after = update.update(model, state, rollout, 1.0).weights
    assert 1 < size <= 8 and not np.allclose(
        *(x.params["output"]["bias"] for x in (after.value, start.value))
    )
    assert_close((after.actor.net, after.value), expected)


def test_the_softened_advantage_gives_the_gradient_of_ga3cs_logarithm():
    log_probs = np.float32([-20, -13.8, -1])
    expected = jax.vmap(jax.grad(lambda x: 3 * jax.numpy.log(jax.numpy.exp(x) + 1e-6)))(log_probs)
    assert_close(objective.softened(np.float32([3] * 3), log_probs), expected)
