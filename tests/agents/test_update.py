import functools

import jax
import numpy as np
import pytest

import trimtab
from tests.agents.reference import Reference
from tests.helpers import assert_close, assert_same, box, spaces_of
from trimtab import backend
from trimtab.agents.interface import State
from trimtab.agents.off_policy import agent as agent_module
from trimtab.agents.off_policy import critics, update
from trimtab.agents.off_policy.agent import OffPolicyAgent
from trimtab.agents.off_policy.model import Model
from trimtab.networks.roles import Net
from trimtab.replay import ring
from trimtab.replay.ring import Batch
from trimtab.training import own_loop
from trimtab.types import Transitions

SIZE = 16
KEY = jax.random.key(0)


def random_batch():
    rng = np.random.default_rng(0)
    s, s2 = rng.normal(size=(2, SIZE, 3))
    discounts = rng.choice([0, 0.99, 0.9], SIZE)
    batch = Batch(
        {"observation": s},
        rng.uniform(-1, 1, (SIZE, 2)),
        rng.normal(size=SIZE),
        discounts,
        {"observation": s2},
    )
    return jax.tree.map(np.float32, batch)


def start(agent, scramble=False, spaces=None, **settings):
    """A learner's state. Scrambling makes every network, target network and statistic differ."""
    config = trimtab.preset(agent)
    config = config.replace(**{"hidden": (6,) * len(config.hidden), **settings})
    model, rng = Model(config, spaces or spaces_of(box(3), box(2))), np.random.default_rng(1)
    state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype),
        jax.eval_shape(functools.partial(update.init, model), 0),
    )

    def draw(path, x):
        positive = any(word in jax.tree_util.keystr(path) for word in ("variance", "scale"))
        return (rng.uniform(0.5, 1.5, x.shape) if positive else rng.normal(0, 0.4, x.shape)).astype(
            x.dtype
        )

    weights = jax.tree.map_with_path(draw, state.weights)
    targets = jax.tree.map_with_path(draw, state.targets) if scramble else model.followed(weights)
    return model, state._replace(weights=weights, targets=targets)


def updated(model, state, times=1):
    step = jax.jit(functools.partial(update.update, model))
    for _ in range(times):
        state, _ = step(state, random_batch(), KEY)
    return backend.to_numpy(state)


def in_float64(tree):
    return jax.tree.map(np.float64, tree)


def check_gradient(loss, nets, adam, l2=0.0):
    """Adam's first moment after one step is a tenth of the gradient. Check every array's slope."""
    rng, (params, structure) = (
        np.random.default_rng(2),
        jax.tree.flatten(tuple(net.params for net in nets)),
    )

    def at(i, value):
        changed = structure.unflatten([*params[:i], value, *params[i + 1 :]])
        penalty = l2 / 2 * np.sum(value**2) if value.ndim > 1 else 0
        return loss([Net(p, net.state) for p, net in zip(changed, nets, strict=True)]) + penalty

    for i, moment in enumerate(jax.tree.leaves(adam.mu)):
        step = 1e-6 * rng.normal(size=moment.shape)
        slope = (at(i, params[i] + step) - at(i, params[i] - step)) / 2e-6
        assert np.sum(10 * moment * step / 1e-6) == pytest.approx(slope, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        *((name, {}) for name in ("td3", "sac", "ddpg", "svg0", "mepg", "sac-v", "td3-offcon")),
        *(
            (name, {})
            for name in ("ddqn-ac", "dq-ac", "ddpg-paper", "ddpg-baseline", "dpg", "sprint")
        ),
        ("sac", dict(critics=3, layer_norm=True, entropy="fixed", alpha=0.3, actor_hidden=(4,))),
        ("sac-v", dict(bins=7, normalize_rewards=True, reward_scale=2, action_scale=2)),
        ("td3-bc", dict(demonstrations="any", batch_size=SIZE)),
        ("sac", dict(demonstrations="any", batch_size=SIZE, cloning=2, cloning_updates=4)),
    ],
)
def test_one_update_equals_numpy(agent, settings, monkeypatch):
    noise = np.random.default_rng(3).normal(0, 1.5, (SIZE, 2)).astype(np.float32)
    monkeypatch.setattr(backend, "normal", lambda *_: noise)
    model, state = start(agent, scramble=True, **{"actor_hidden": None, **settings})
    config = model.config
    state = state._replace(updates=np.int32(config.delay - 1))
    reference = Reference(config, in_float64(state), in_float64(random_batch()), noise)
    after, old = updated(model, state), reference.weights
    new = in_float64(after.weights)

    find_targets = jax.jit(functools.partial(critics.choose(config).targets, model))
    targets = find_targets(state.weights, state.targets, random_batch(), KEY)
    assert_close(targets[: config.critics], reference.targets(), atol=1e-4)

    def critic_loss(nets):
        return reference.critic_loss(nets[: config.critics], nets[config.critics :])

    valuers = old.critics + old.values
    assert after.metrics["critic_loss"] == pytest.approx(
        critic_loss(valuers) / len(valuers), rel=1e-4
    )
    check_gradient(critic_loss, valuers, after.critic_adam, config.critic_l2)

    actor_loss = functools.partial(reference.actor_loss, critics=new.critics)
    assert after.metrics["actor_loss"] == pytest.approx(
        actor_loss(old.actors) / len(old.actors), abs=1e-4
    )
    check_gradient(actor_loss, old.actors, after.actor_adam)

    # Adam's first step has the size of its rate, against the gradient.
    for nets, adam, rate in (
        ("actors", after.actor_adam, config.actor_lr),
        ("critics", after.critic_adam, config.critic_lr),
    ):
        before, now = (getattr(weights, nets)[0].params["output"]["bias"] for weights in (old, new))
        np.testing.assert_allclose(
            before - now, rate * np.sign(adam.mu[0]["output"]["bias"]), rtol=1e-2
        )
    log_prob = reference.pi(old.actors[0], reference.s, True)[1]
    step = (
        config.alpha_lr
        * np.sign(log_prob.mean() + 2 * (config.target_entropy + config.extra_entropy))
        * (config.entropy == "learned")
    )
    assert new.log_alpha - old.log_alpha == pytest.approx(step, rel=1e-2)

    for role in ("actors", "critics", "values"):
        for slow, was, net in zip(
            *(getattr(x, role) for x in (after.targets, reference.slow, new)), strict=False
        ):
            assert_close(
                slow.params,
                jax.tree.map(lambda a, b: a + config.tau * (b - a), was.params, net.params),
            )
            assert_close(slow.state, net.state, atol=0)
    if config.batch_norm:
        for was, net in zip(old.actors + old.critics, new.actors + new.critics, strict=True):
            expected = 0.99 * was.state["input_batch_norm"]["mean"] + 0.01 * reference.s.mean(0)
            assert_close(net.state["input_batch_norm"]["mean"], expected)


def test_weight_norm_rescales_only_what_a_layer_norm_follows():
    plain, normed = (
        updated(*start("td3", layer_norm=True, weight_norm=on)).weights for on in (False, True)
    )
    for name, layer in plain.critics[1].params.items():
        if name in ("dense0", "dense1"):
            layer = layer | {"weight": layer["weight"] / np.linalg.norm(layer["weight"], axis=0)}
        assert_close(normed.critics[1].params[name], layer)


@pytest.mark.parametrize(("updates", "step"), [(5, 1), (199, 2 / 20), (9_999, 2 / 50)])
def test_the_average_follows_the_actor_and_changes_no_learning(updates, step):
    model, state = start("td3", average_actor=50)
    before = state._replace(average=state.weights.actors, updates=np.int32(updates))
    after = updated(model, before)
    expected = jax.tree.map(lambda a, b: a + step * (b - a), before.average, after.weights.actors)
    assert_close(model.evaluated(after).actors, expected, atol=1e-7)
    plain_model, plain = start("td3")
    plain = updated(plain_model, plain._replace(updates=np.int32(updates)))
    assert_close(after.weights, plain.weights)


@pytest.mark.parametrize("pace", [1, 0.25])
def test_extra_entropy_falls_with_the_rates_and_alpha_keeps_its_own(pace):
    model, state = start("sac", extra_entropy=0.8)
    aim = 2 * (-1 + 0.8 * pace)
    for off in (-0.01, 0.01):
        log_prob = np.full(SIZE, -(aim + off), np.float32)
        after = update.update_temperature(model, state, log_prob, pace, None).weights.log_alpha
        step = -np.sign(off) * model.config.alpha_lr
        assert after - state.weights.log_alpha == pytest.approx(step, rel=1e-2)


@pytest.mark.parametrize(("pace", "weight"), [(1, 4), (0.55, 2), (0.1, 1), (0, 1)])
def test_the_horizon_grows_and_the_rewards_shrink_as_the_rates_fall(pace, weight, monkeypatch):
    model, training = start("td3", gamma=0.8, horizon_growth=4, n_step=2)
    seen, actions, rewards = jax.tree.map(lambda x: x[:, None], random_batch()[:3])
    never, always = np.zeros((SIZE, 1), bool), np.ones((SIZE, 1), bool)
    steps = Transitions(seen, actions, np.ones_like(rewards), seen, never, never, always)
    replay = ring.store(model.spaces, ring.init(model.spaces, 1, SIZE, 1), steps)
    monkeypatch.setattr(agent_module, "update", lambda _, state, batch, *rest: (batch, None))
    batch = OffPolicyAgent(model).update(State(training, replay), pace).training
    gamma = 0.8**weight
    assert_close(np.unique(batch.discounts), np.array([gamma**2, gamma]))
    assert_close(np.unique(batch.rewards), weight * np.array([1, 1 + gamma]))


def test_a_presets_horizon_is_whole_where_its_rates_never_fall():
    sprint = trimtab.preset("sprint")
    assert sprint._fit_to_run(10**6).horizon_growth > 1
    assert sprint.replace(cooldown=0)._fit_to_run(10**6).horizon_growth == 1
    assert own_loop.spec_for(sprint, {}, box(1), box(1), None).config.horizon_growth == 1


def test_the_actor_and_the_target_networks_wait_for_the_delay():
    model, state = start("td3", delay=3)
    after = updated(model, state, times=2)
    assert_same((after.weights.actors, after.targets), (state.weights.actors, state.targets))
    assert (after.critic_adam.count, after.actor_adam.count) == (2, 0)


@pytest.mark.parametrize(
    ("agent", "first", "second"),
    [
        ("td3", dict(smoothing_sigma=0), dict(target_smoothing=False)),
        ("sac", dict(entropy="fixed", alpha=0), dict(entropy="none")),
        ("ddpg", dict(tau=1), dict(target_actor=False, target_critic=False)),
    ],
)
def test_reductions_through_different_code_give_equal_updates(agent, first, second):
    one, other = (
        updated(*start(agent, **settings), times=4).weights for settings in (first, second)
    )
    assert_close(one, other)
    assert not np.allclose(
        one.critics[0].params["output"]["bias"],
        start(agent)[1].weights.critics[0].params["output"]["bias"],
    )


@pytest.mark.parametrize("agent", ["td3", "sac"])
def test_two_identical_critics_equal_one(agent):
    model, single = start(agent, critics=1)
    twin_model, _ = start(agent, critics=2)
    twins = update.init(twin_model, 0, single.weights._replace(critics=single.weights.critics * 2))
    one, two = updated(model, single, times=4).weights, updated(twin_model, twins, times=4).weights
    assert_close((one.actors, one.critics * 2), (two.actors, two.critics))


def test_the_gaussian_actors_gradient_tends_to_the_deterministic_one():
    model, state = start("svg0", critic_lr=0)
    plain_model, _ = start("svg0", critic_lr=0, policy="deterministic", exploration="gaussian")
    (actor,) = state.weights.actors

    def gradient(model, output):
        weights = state.weights._replace(
            actors=(Net({**actor.params, "output": output}, actor.state),)
        )
        return updated(model, update.init(model, 0, weights)).actor_adam.mu[0]["dense0"]["weight"]

    weight, bias = actor.params["output"]["weight"][:, :2], actor.params["output"]["bias"][:2]
    plain = gradient(plain_model, {"weight": weight, "bias": bias})
    errors = []
    for log_sigma in (0, -4, -12):
        output = {
            "weight": np.hstack([weight, 0 * weight]),
            "bias": np.float32([*bias, log_sigma, log_sigma]),
        }
        errors.append(np.linalg.norm(gradient(model, output) - plain) / np.linalg.norm(plain))
    assert errors[0] > errors[1] > errors[2] and errors[2] < 1e-4


def test_a_samplers_weights_scale_the_loss_and_it_hears_the_errors():
    model, training = start("td3", scramble=True, target_smoothing=False)
    batch, weights = random_batch(), np.float32(np.arange(SIZE) % 2)

    class Weighing:
        def sample(self, replay, key):
            return batch._replace(weights=weights)

        def feedback(self, replay, batch, errors):
            return errors

    agent = OffPolicyAgent(model)
    agent.sampler = lambda pace: Weighing()
    after, errors = jax.jit(agent.update)(State(training, None), 1.0)
    reference = Reference(model.config, in_float64(training), in_float64(batch), None)
    pairs = zip(training.weights.critics, reference.targets(), strict=True)
    expected = np.array(
        [reference.q(critic, reference.s, batch.actions) - y for critic, y in pairs]
    )
    assert_close(errors, np.abs(expected[0]), atol=1e-5)
    assert after.metrics["critic_loss"] == pytest.approx(np.mean(weights * expected**2), rel=1e-4)
