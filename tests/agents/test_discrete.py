"""The off-policy update on discrete actions, against NumPy."""

import functools

import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy import special, stats

import trimtab
from tests.agents.reference import Reference, forward
from tests.agents.test_update import KEY, SIZE, check_gradient, in_float64, random_batch, start
from tests.helpers import assert_close, box, spaces_of
from trimtab import backend
from trimtab.agents.off_policy import optimizers, update
from trimtab.agents.off_policy.agent import OffPolicyAgent
from trimtab.spaces import MASK
from trimtab.window import seen_spaces

N = 5
RNG = np.random.default_rng(4)
NOW, NEXT = (
    np.uint8(RNG.random((2, SIZE, N)) < 0.5) | np.eye(N, dtype="B")[RNG.integers(N, size=SIZE)]
)
BATCH = random_batch()
BATCH = BATCH._replace(
    observations=BATCH.observations | {MASK: NOW},
    next_observations=BATCH.next_observations | {MASK: NEXT},
    actions=np.float32(NOW.argmax(1))[:, None],
    rewards=2 * BATCH.rewards,
)


def begun(agent, **settings):
    plain = spaces_of(box(3), gym.spaces.Discrete(N), "dqn")
    masked = seen_spaces(type(plain)(plain.parts, plain.action, "info"), trimtab.preset(agent))
    return start(agent, True, spaces=masked, **{"actor_hidden": None} | settings)


def stepped(model, state):
    return backend.to_numpy(jax.jit(functools.partial(update.update, model))(state, BATCH, KEY)[0])


class DiscreteReference(Reference):
    def all_q(self, critic, s):
        return self.value(forward(critic, s).reshape(SIZE * N, -1)).reshape(SIZE, N)

    def outputs(self, critic, s, a, training):
        return forward(critic, s).reshape(SIZE, N, -1)[np.arange(SIZE), a[:, 0].astype(int)]

    def loss(self, outputs, y):
        if self.c.huber:
            return special.huber(1, outputs[:, 0] - y).mean()
        return super().loss(outputs, y)

    def chances(self, actor, s, mask):
        return special.softmax(np.where(mask, forward(actor, s), -np.inf), 1)

    def expected(self, actor, critics, s, mask):
        pi, q = self.chances(actor, s, mask), np.min([self.all_q(one, s) for one in critics], 0)
        return (pi * q).sum(1) + self.alpha * stats.entropy(pi, axis=1)

    def soft_value(self, actor, critics, s):
        mask = NEXT if s is self.s2 else NOW
        aim = self.c.entropy_share * np.log(np.float64(mask.sum(1))) * (self.c.entropy == "learned")
        return self.expected(actor, critics, s, mask) - self.alpha * aim

    def targets(self):
        if self.c.policy != "greedy":
            return super().targets()
        (slow,), (trained,) = self.slow.critics, self.weights.critics
        picking = np.where(NEXT, self.all_q(trained if self.c.double_q else slow, self.s2), -np.inf)
        value = self.all_q(slow, self.s2)[np.arange(SIZE), picking.argmax(1)]
        return [self.factor * self.batch.rewards + self.batch.discounts * value]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {}),
        ("dqn", dict(double_q=False, huber=True)),
        ("dqn", dict(bins=7, normalize_rewards=True)),
        ("sac", {}),
        ("sac-v", {}),
        ("sprint", {}),
    ],
)
def test_one_update_equals_numpy(agent, settings):
    model, state = begun(agent, **settings)
    config = model.config
    state = state._replace(updates=np.int32(config.delay - 1))
    reference = DiscreteReference(config, in_float64(state), in_float64(BATCH), None)
    after, old = stepped(model, state), reference.weights

    def critic_loss(nets):
        return reference.critic_loss(nets[: config.critics], nets[config.critics :])

    nets = old.critics + old.values
    assert after.metrics["critic_loss"] == pytest.approx(critic_loss(nets) / len(nets), rel=1e-4)
    check_gradient(critic_loss, nets, after.critic_adam)
    if config.policy == "greedy":
        assert not after.weights.actors
        return
    critics, s = in_float64(after.weights.critics), reference.s
    check_gradient(
        lambda actors: -reference.expected(*actors, critics, s, NOW).mean(),
        old.actors,
        after.actor_adam,
    )
    entropy = stats.entropy(reference.chances(old.actors[0], s, NOW), axis=1).mean()
    assert after.metrics["entropy"] == pytest.approx(entropy, rel=1e-4)
    if config.entropy == "learned":
        aim = config.entropy_share * np.log(NOW.sum(1)).mean()
        assert 10 * after.alpha_adam.mu == pytest.approx(entropy - aim, rel=1e-3)


@pytest.mark.parametrize("name", ["rmsprop", "adagrad"])
def test_an_optimiser_follows_its_equation(name):
    model, _ = begun("dqn", optimizer=name, optimizer_epsilon=0.01)
    params = np.zeros(3, np.float32)
    state, expected, (mean, square) = optimizers.init(params), np.zeros(3), np.zeros((2, 3))
    for g in np.random.default_rng(0).normal(1, 1, (5, 3)).astype(np.float32):
        params, state = optimizers.descend(model, params, g, state, 0.1)
        if name == "rmsprop":
            mean, square = 0.95 * mean + 0.05 * g, 0.95 * square + 0.05 * g**2
        else:
            square += g**2
        expected -= 0.1 * g / np.sqrt(square - mean**2 + 0.01)
    assert_close(params, expected)


def test_a_lagging_gradient_is_that_of_the_older_weights():
    """Without double Q and with still targets, the loss is one function of the trained weights."""
    settings = dict(double_q=False, delay=99, optimizer="adagrad", critic_lr=0.05, average_actor=0)
    (model, first), (plain, fresh) = (begun("dqn", gradient_lag=n, **settings) for n in (2, 0))
    states = [first._replace(past=update.init(model, 0, first.weights).past)]
    for t in range(5):
        states.append(stepped(model, states[t]))
        then = stepped(plain, fresh._replace(weights=states[max(0, t - 2)].weights))
        added = jax.tree.map(np.subtract, *(states[i].critic_adam.nu for i in (t + 1, t)))
        assert_close(added, then.critic_adam.nu, atol=1e-4)
    assert states[5].metrics["critic_loss"] < states[1].metrics["critic_loss"]


@pytest.mark.parametrize(("steps", "chance"), [(0, 1), (4_000, 0.6), (10**6, 0.2)])
def test_epsilon_falls_and_random_actions_are_uniform_among_those_allowed(steps, chance):
    model, _ = begun("dqn", num_envs=4_000, epsilon=0.2, epsilon_steps=8_000)
    agent = OffPolicyAgent(model)
    training, carry = agent.init(0)
    seen = {"observation": np.ones((4_000, 3), "f"), MASK: np.uint8([[1, 0, 1, 1, 0]] * 4_000)}
    actor, first = model.policy_weights(training.weights), np.zeros(4_000, bool)
    best = int(model.action(actor, seen)[0, 0])
    for random in (False, True):
        carry = carry._replace(calls=np.int32(steps // 4_000))
        actions = agent.act(actor, carry, seen, first, random)[0]
        expected = seen[MASK][0] * (1 if random else chance) / 3
        expected[best] += 1 - expected.sum()
        shares = np.bincount(np.int32(actions[:, 0]), minlength=N) / 4_000
        np.testing.assert_allclose(shares, expected, rtol=0.2)
