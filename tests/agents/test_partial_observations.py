"""History, recurrence, and what only the critics see."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy.special import expit

import trimtab
from tests.helpers import (
    FAMILIES,
    assert_close,
    assert_same,
    assert_same_run,
    learn,
    stop_at,
    train,
)
from tests.probes import Counter, Light, Match, Recall, Sampled, Secret, box
from tests.training.test_hindsight import sampled
from trimtab import backend
from trimtab.agents.on_policy import first_order, update
from trimtab.networks import gru
from trimtab.seeding import Stream
from trimtab.window import ACTIONS, MEMORY

RECURRENT = dict(recurrent=True, recurrent_size=8, sequence_length=4)


def play(learner, env, steps):
    """Returns each step's observation and action."""
    (observation, _), found = env.reset(seed=0), []
    for _ in range(steps):
        action = learner.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        learner.observe(observation, action, reward, following, terminated, truncated)
        found.append((observation, action))
        observation = env.reset()[0] if terminated or truncated else following
    return found


def learner_for(agent, env, **settings):
    return trimtab.Learner(agent, env.observation_space, env.action_space, hidden=(8,), **settings)


def test_replay_keeps_each_step_once_and_assembles_its_history():
    learner = learner_for("td3", Counter, history=3, n_step=2, buffer_size=20, batch_size=500)
    actions = {tuple(seen): action[0] for seen, action in play(learner, Counter(), 47)}
    batch = sampled(learner)
    for side in (batch.observations, batch.next_observations):
        for seen, past in zip(side["observation"], side[ACTIONS], strict=True):
            tag, t = seen[-2:]
            assert seen.tolist() == [tag, max(t - 2, 0), tag, max(t - 1, 0), tag, t]
            assert past.tolist() == [actions.get((tag, t - back), 0) for back in (2, 1)]
    with learner._engine.device.buffer() as replay:
        assert replay.steps.observations["observation"].shape[2:] == (2,)


def test_the_history_holds_the_actions_that_were_really_taken_and_choices_one_hot():
    actions = gym.spaces.Tuple(
        [gym.spaces.Discrete(3), box(1, low=0, high=4), box(1, low=0, high=4, dtype=int)]
    )
    learner = learner_for("ppo", Sampled(box(1), actions), history=2)
    learner.act([0])
    learner.observe([0], (2, [3], [1]), 0, [1], False, False)
    (step,) = learner._engine.pending
    assert step.observations[ACTIONS].tolist() == [[0] * 5]
    assert step.next_observations[ACTIONS].tolist() == [[0, 0, 1, 0.5, -0.5]]


@pytest.mark.parametrize(
    ("agent", "settings", "steps"),
    [
        ("td3", dict(history=3), 2_000),
        ("ppo", dict(history=3), 6_000),
        ("ppo", RECURRENT, 8_000),
        pytest.param("paac", RECURRENT | dict(shared_network=True), 30_000, marks=pytest.mark.slow),
    ],
)
def test_memory_learns_what_the_latest_observation_lacks(agent, settings, steps):
    run = learn(agent, Recall, steps, **settings)
    assert trimtab.evaluate(run, episodes=20).mean > 0.93
    act = run.policy.start()
    last = [act([[cue, t / 3] for cue in np.float32([-0.5, 0.5]) * (t == 0)]) for t in range(3)][-1]
    np.testing.assert_allclose(last[:, 0], [-0.5, 0.5], atol=0.3)
    with pytest.raises(trimtab.UsageError, match=r"policy.start\(\)"):
        run.policy([0.5, 0])


def test_the_gru_matches_its_equations():
    rng = np.random.default_rng(0)
    h, x, weight, bias = (
        rng.normal(size=shape).astype("f") for shape in [(4, 2), (4, 6), (2, 6), 6]
    )
    u = h @ weight + bias
    r, z = expit(x[:, :2] + u[:, :2]), expit(x[:, 2:4] + u[:, 2:4])
    expected = z * h + (1 - z) * np.tanh(x[:, 4:] + r * u[:, 4:])
    assert_close(gru.step({"weight": weight, "bias": bias}, h, x), expected)


def test_sequences_cover_a_rollout_once_per_epoch_and_keep_their_order():
    rows = np.array(
        first_order.sequence_minibatches(backend.key(0, Stream.UPDATES), (7, 3), 3, 6, 2)
    )
    assert sorted(rows[rows < 21]) == sorted([*range(21)] * 2)
    assert ((rows[:, 1:] == rows[:, :-1] + 3) | (rows[:, 1:] == 21)).all()


def test_unrolling_repeats_the_states_that_acted_and_a_time_limit_keeps_its_own():
    learner = learner_for("ppo", Recall, rollout_length=11, **RECURRENT)
    play(learner, Recall(terminated=False), 10)
    steps = list(learner._engine.pending)
    learner._engine.flush()
    model, weights = learner._engine.spec.model, learner.policy._weights
    with learner._engine.device.buffer() as rollout:
        rollout = jax.tree.map(lambda x: np.array(x[:10]), rollout)
    stored = rollout.observations[MEMORY][:, 0]
    assert (stored.any(1) == (np.arange(10) % 3 > 0)).all()

    batch, _ = update.prepare(model, weights, rollout)
    lost = batch.observations | {MEMORY: np.where(batch.known, stored, 9)}
    unrolled = model.inputs(weights.actor, lost, batch.known).vector[:, :8]
    assert_close(unrolled, np.concatenate([step.next_observations[MEMORY] for step in steps]))
    final = steps[2].next_observations
    assert final[MEMORY].any()
    assert_close(rollout.bootstraps[2], model.predict(weights, final)[1])


@pytest.mark.parametrize(
    ("agent", "settings"), [("sac", dict(history=3)), ("ppo", RECURRENT | dict(history=2))]
)
def test_a_resume_inside_an_episode_is_exact(agent, settings, tmp_path):
    settings = settings | dict(num_envs=2, log_every=10, replayable=True, eval_every=50)
    train(agent, Recall, 100, out=tmp_path / "whole", **settings)
    train(agent, Recall, 100, out=tmp_path / "cut", callback=stop_at(50), **settings)
    trimtab.resume(tmp_path / "cut", progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_an_episode_that_breaks_off_leaves_nothing_in_the_next():
    learners = [learner_for("ppo", Match, history=2, **RECURRENT) for _ in range(2)]
    for learner, truncated in zip(learners, (False, True), strict=True):
        learner.observe([0.5, 0], [0.1], 0, [0.5, 1], False, truncated)
    assert_same(*(learner.act([-0.5, 0]) for learner in learners))


@pytest.mark.parametrize("agent", ["td3", "ppo", "acktr"])
def test_the_critics_know_what_the_policy_never_sees(agent):
    run = learn(agent, Secret, 1_500 if agent == "td3" else 8_000, critic_only="hidden")
    sensor, truth = np.float32([[-0.5], [0.5], [0.5]]), np.float32([[0.5], [0.5], [-0.5]])
    np.testing.assert_allclose(run.policy({"sensor": sensor}), sensor, atol=0.2)
    values = run.value({"sensor": sensor, "hidden": {"truth": truth}})
    np.testing.assert_allclose(values, 1 + truth[:, 0], atol=0.2)
    assert (
        trimtab.evaluate(run, env_kwargs={"reveal": False}).returns == trimtab.evaluate(run).returns
    )


@FAMILIES
def test_init_from_brings_the_history_along(agent):
    first = train(agent, Recall, 20, history=2)
    assert train(agent, Recall, 20, init_from=first).config.history == 2


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("td3", Secret, dict(critic_only=["hiden/truth"]), "Did you mean 'hidden/truth'"),
        ("td3", Secret, dict(critic_only=["hidden", "sensor"]), "the whole observation"),
        ("td3", Match, dict(critic_only="velocity"), "a single array"),
        ("ppo", Secret, dict(critic_only="hidden", shared_network=True), "shared_network=False"),
        ("trpo", Match, dict(recurrent=True), "cannot be recurrent"),
        ("td3", Light, dict(pixels=True, history=2), "frame_stack"),
    ],
)
def test_settings_that_cannot_work_are_refused(agent, env, settings, message):
    with pytest.raises(trimtab.UsageError, match=message):
        train(agent, env, 20, **settings)
