"""Each kind of step against plain NumPy."""

import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import trimtab
from tests.helpers import assert_close, box, spaces_of
from trimtab.agents.on_policy import first_order, kfac, objective
from trimtab.agents.on_policy.model import Model
from trimtab.agents.on_policy.objective import Rollout
from trimtab.agents.on_policy.update import init, update
from trimtab.networks.interface import Inputs
from trimtab.networks.layers import Dense
from trimtab.networks.roles import Net
from trimtab.networks.standard import Architecture

T, E = 6, 4
PLAIN = dict(
    hidden=(5,),
    num_envs=E,
    rollout_length=T,
    normalize_observations=False,
    normalize_rewards=False,
    last_layer_init=0.5,
)
compiled_advantages = jax.jit(objective.advantages)


def loop_returns(rewards, values, ended, bootstraps, gamma, lam):
    """λ-returns, as the weighted mean of every n-step return that the episode allows."""
    returns = np.zeros(rewards.shape)
    for start, env in np.ndindex(rewards.shape):
        total = 0
        for n, t in enumerate(range(start, len(rewards))):
            total += gamma**n * rewards[t, env]
            if ended[t, env] or t == len(rewards) - 1:
                returns[start, env] += lam**n * (total + gamma ** (n + 1) * bootstraps[t, env])
                break
            ahead = total + gamma ** (n + 1) * values[t + 1, env]
            returns[start, env] += (1 - lam) * lam**n * ahead
    return returns


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from([0.0, 0.7, 1.0]))
def test_advantages_match_a_plain_loop(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    rewards, values, bootstraps = rng.normal(size=(3, T, E))
    terminated, truncated = rng.random((2, T, E)) < 0.2
    arguments = rewards, values, terminated | truncated, bootstraps * ~terminated, gamma, lam
    np.testing.assert_allclose(
        compiled_advantages(*arguments), loop_returns(*arguments) - values, atol=1e-5
    )


def setup(agent, actions, **changes):
    model = Model(
        trimtab.preset(agent).replace(**PLAIN | changes), spaces_of(box(3), actions, agent)
    )
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(T, E, 2)) if actions.shape else rng.integers(3, size=(T, E, 1))
    ended, valid = np.zeros((T, E), bool), np.ones((T, E), bool)
    ended[2, :2], valid[3, 0] = True, False
    rewards, bootstraps = np.float32(rng.normal(0, 2, (2, T, E)))
    observations = {"observation": np.float32(rng.normal(size=(T, E, 3)))}
    rollout = Rollout(observations, np.float32(draws), rewards, ended, bootstraps, valid)
    state = jax.jit(functools.partial(init, model))(0)
    return model, state, rollout, jax.jit(functools.partial(update, model))


def forward(params, x, activation=np.tanh):
    layer, output = (jax.tree.map(np.float64, params[name]) for name in ("dense0", "output"))
    return activation(x @ layer["weight"] + layer["bias"]) @ output["weight"] + output["bias"]


def numerical_gradient(function, x):
    return np.array([function(x + h) - function(x - h) for h in 1e-6 * np.eye(len(x))]) / 2e-6


def flatten(tree):
    """A float64 vector, and its inverse."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def restore(x):
        return structure.unflatten(map(np.reshape, np.split(x, ends), map(np.shape, leaves)))

    return np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float), restore


def test_paacs_step_is_tensorflows_rmsprop_on_the_papers_loss():
    _, state, rollout, learn = setup("paac-nips", spaces.Discrete(3), max_gradient_norm=0.1)
    x, valid = rollout.observations["observation"], rollout.valid
    flat, restore = flatten(state.weights.actor.net.params)
    relu = functools.partial(np.maximum, 0)
    values = forward(restore(flat), x, relu)[..., -1]
    rewards = rollout.rewards.clip(-1, 1)
    returns = loop_returns(rewards, values, rollout.ended, rollout.bootstraps, 0.99, 1)

    def loss(flat):
        outputs = forward(restore(flat), x, relu)
        log_probs = special.log_softmax(outputs[..., :-1], axis=-1)
        taken = np.take_along_axis(log_probs, rollout.draws.astype(int), -1)[..., 0]
        entropy = stats.entropy(np.exp(log_probs), axis=-1)
        terms = -(returns - values) * taken - 0.01 * entropy + (returns - outputs[..., -1]) ** 2
        return terms[valid].mean()

    gradient = numerical_gradient(loss, flat)
    assert np.linalg.norm(gradient) > 0.1
    gradient *= 0.1 / np.linalg.norm(gradient)
    step = -0.5 * 0.0224 * gradient / np.sqrt(0.99 + 0.01 * gradient**2 + 0.1)
    moved, _ = flatten(learn(state, rollout, 0.5).weights.actor.net.params)
    np.testing.assert_allclose(moved - flat, step, atol=1e-7)


def test_ppos_surrogate_stops_rewarding_a_change_past_the_clip():
    ratios, advantages = np.array([0.5, 1.1, 1.5] * 2), np.array([2.0] * 3 + [-2.0] * 3)
    np.testing.assert_allclose(
        objective.surrogate(ratios, advantages, 0.2), [1, 2.2, 2.4, -1.6, -2.2, -3], rtol=1e-6
    )


def test_one_epoch_of_ppo_on_the_whole_rollout_is_paacs_step():
    def weights(**changes):
        _, state, rollout, learn = setup("ppo", box(2), optimizer="rmsprop", **changes)
        return learn(state, rollout, 100).weights

    assert_close(weights(epochs=1, batch_size=T * E), weights(policy_step="gradient"))


@pytest.mark.parametrize(("size", "batch_size"), [(12, 4), (13, 4), (3, 64)])
def test_minibatches_cover_each_epoch_once(size, batch_size):
    epochs = np.reshape(first_order.minibatches(jax.random.key(0), size, batch_size, 2), (2, -1))
    assert [sorted(epoch[epoch < size]) for epoch in epochs] == [list(range(size))] * 2
    assert size < 4 or list(epochs[0]) != list(epochs[1])


def gaussian_kl(old, new, x):
    """The mean KL between two trained trees of a Gaussian policy with a free σ."""
    (mean, sigma), (new_mean, new_sigma) = (
        (forward(tree["net"], x), np.exp(np.float64(tree["spreads"]))) for tree in (old, new)
    )
    terms = np.log(new_sigma / sigma) + (sigma**2 + (mean - new_mean) ** 2) / (2 * new_sigma**2)
    return (terms - 0.5).sum(-1).mean()


@pytest.mark.parametrize("agent", ["trpo", "acktr"])
def test_a_natural_step_uses_its_kl_bound_and_keeps_it(agent):
    _, state, rollout, learn = setup(agent, box(2), max_kl=1.0)
    x = rollout.observations["observation"][rollout.valid]
    # Far enough for the second-order length to be wrong, so that the line search must act.
    for bound in (1e-4, 1e-2, 0.3, 3.0):
        new = learn(state, rollout, bound)
        kl = gaussian_kl(state.weights.actor.trained, new.weights.actor.trained, x)
        assert (0.6 if bound < 0.1 else 0.05) * bound < kl <= 1.001 * bound
        assert new.metrics["kl"] == pytest.approx(kl, rel=0.01)


def test_trpos_direction_is_the_damped_natural_gradient():
    changes = dict(cg_iterations=100, normalize_advantages=False, max_kl=1e-3)
    _, state, rollout, learn = setup("trpo", box(2), **changes)
    x, valid = rollout.observations["observation"], rollout.valid
    values = forward(state.weights.value.params, x)[..., 0]
    returns = loop_returns(rollout.rewards, values, rollout.ended, rollout.bootstraps, 0.99, 0.98)
    flat, restore = flatten(state.weights.actor.trained)

    def parameters(flat):
        mean = forward(restore(flat)["net"], x[valid])
        return np.stack([mean, np.broadcast_to(restore(flat)["spreads"], mean.shape)])

    def gain(flat):
        mean, log_sigma = parameters(flat)
        log_probs = stats.norm.logpdf(rollout.draws[valid], mean, np.exp(log_sigma)).sum(1)
        return (log_probs * (returns - values)[valid]).mean()

    # At σ = 1 the Fisher information is 1 for a mean and 2 for a log σ.
    jacobian = numerical_gradient(parameters, flat)
    fisher = np.einsum("ikna,jkna,k", jacobian, jacobian, [1, 2]) / valid.sum()
    expected = np.linalg.solve(fisher + 0.1 * np.eye(len(flat)), numerical_gradient(gain, flat))
    step = flatten(learn(state, rollout, 1).weights.actor.trained)[0] - flat
    np.testing.assert_allclose(
        step / np.linalg.norm(step), expected / np.linalg.norm(expected), atol=2e-3
    )


def test_kfac_is_exact_for_each_layer_of_a_linear_gaussian_policy():
    """Without activations, and with a fixed covariance, g is independent of a. Pairing every input
    with every one of a set of scores makes that hold in the sample too."""
    rng = np.random.default_rng(0)
    layers = {"first": Dense(2, "float32"), "second": Dense(2, "float32")}
    architecture = Architecture({}, {}, {}, layers, 2)
    x = np.repeat(np.float32(rng.normal(size=(8, 3))), 5, axis=0)
    scores = np.tile(np.float32(rng.normal(size=(5, 2))), (8, 1))
    params = {
        name: {"weight": np.float32(np.eye(n, 2) + rng.normal(0, 0.3, (n, 2))), "bias": x[0, :2]}
        for name, n in (("first", 3), ("second", 2))
    }
    net = Net(params, dict.fromkeys(params, ()))
    gradient = jax.tree.map(lambda p: np.float32(rng.normal(size=p.shape)), params)
    ours = jax.jit(functools.partial(kfac.network_direction, architecture, damping=1e-14))(
        net, Inputs(x, {}), scores, np.ones(40, bool), gradient
    )
    for name in layers:
        flat, restore = flatten(params[name])

        def log_likelihoods(flat, name=name, restore=restore):
            first, second = (params | {name: restore(flat)}).values()
            means = (x @ first["weight"] + first["bias"]) @ second["weight"] + second["bias"]
            return (means * scores).sum(1)

        per_sample = numerical_gradient(log_likelihoods, flat)
        exact = np.linalg.solve(per_sample @ per_sample.T / 40, flatten(gradient[name])[0])
        np.testing.assert_allclose(ravel_pytree(ours[name])[0], exact, rtol=5e-3, atol=1e-3)
