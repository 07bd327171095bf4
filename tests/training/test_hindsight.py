import functools

import gymnasium as gym
import jax
import numpy as np
import pytest

import trimtab
from tests.helpers import FAST, assert_same, assert_same_run, stop_at, train
from tests.probes import Match, Slider, StoppingSlider
from trimtab import backend
from trimtab.errors import TrimtabWarning
from trimtab.seeding import Stream
from trimtab.training import relabelling

GAMMA = 0.9
HINDSIGHT = dict(hindsight=True, n_step=3, gamma=GAMMA, hindsight_goals=4, hidden=(8,))


def played(env, steps, **settings):
    """A learner that has only stored, and each episode as a list of its steps, by its tag."""
    settings = HINDSIGHT | dict(batch_size=3_000, learning_starts=10**6, buffer_size=64) | settings
    spaces = env.observation_space, env.action_space
    learner, episodes = trimtab.Learner("td3", *spaces, goal_env=env, **settings), {}
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = learner.act(observation)
        following, reward, terminated, truncated, info = env.step(action)
        learner.observe(observation, action, reward, following, terminated, truncated, info)
        step = dict(following, reward=reward, terminated=terminated, info=info)
        episodes.setdefault(env.tag, []).append(step)
        observation = env.reset()[0] if terminated or truncated else following
    return learner, episodes


def sampled(learner):
    sampler = learner._engine.compiled._agent(learner._engine.spec.numbers).sampler(1.0)
    learner._engine.settle()
    with learner._engine.device.buffer() as replay:
        return jax.device_get(jax.jit(sampler.sample)(replay, backend.key(0, Stream.UPDATES)))


def by_a_plain_loop(env, steps, goal, n_step):
    """The reward sum, the discount and the last step of a transition that starts these steps."""
    total = 0
    for k, step in enumerate(steps[:n_step]):
        asked = step["achieved_goal"], goal, step["info"]
        rest = step["reward"] - env.compute_reward(asked[0], step["desired_goal"], asked[2])
        total += GAMMA**k * (env.compute_reward(*asked) + rest)
        own = getattr(env, "compute_terminated", None)
        if own(*asked) if own else step["terminated"]:
            return total, 0, step
    return total, GAMMA ** (k + 1), step


@pytest.mark.filterwarnings("ignore:.*(another reward|no compute_terminated)")
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Slider(), dict(n_step=1)),
        (Slider(batched=False), {}),
        (Slider(effort=0.25, crash=5), {}),
        (StoppingSlider(), dict(history=2)),
        (StoppingSlider(), dict(chunk_updates=8, hindsight_share=0.5)),
    ],
)
def test_relabelled_transitions_match_a_plain_loop_where_the_buffer_has_wrapped(env, settings):
    learner, episodes = played(env, 136, buffer_size=50, **settings)
    batch, config, starts, relabelled = sampled(learner), learner.config, set(), []
    for i, (tag, t) in enumerate(batch.observations["observation"][:, -2:].astype(int)):
        steps, goal = episodes[tag][t:], batch.observations["desired_goal"][i, -1:]
        total, discount, last = by_a_plain_loop(env, steps, goal, config.n_step)
        assert (batch.rewards[i], batch.discounts[i]) == pytest.approx((total, discount), abs=1e-5)
        assert (batch.next_observations["observation"][i, -2:] == last["observation"]).all()
        for observations in (batch.observations, batch.next_observations):
            assert (observations["desired_goal"][i] == goal).all()
        is_new = goal[0] != steps[0]["desired_goal"][0]
        assert not is_new or goal in [step["achieved_goal"] for step in steps]
        starts.add((tag, t))
        relabelled += [is_new] if tag != env.tag else []  # An open episode has no goals yet.
    assert len(starts) == 50
    assert np.mean(relabelled) == pytest.approx(config.hindsight_share, abs=0.03)


def test_goals_are_drawn_evenly_from_the_rest_of_the_episode():
    learner, episodes = played(Slider(), 60, hindsight_goals=256, hindsight_share=1)
    batch, places = sampled(learner), []
    for (tag, t), goal in zip(
        *map(batch.observations.get, ("observation", "desired_goal")), strict=True
    ):
        later = [step["achieved_goal"] for step in episodes[int(tag)][int(t) :]]
        places += [later.index(goal) / (len(later) - 1)] if goal in later[len(later) == 1 :] else []
    assert np.mean(places) == pytest.approx(0.5, abs=0.03)


def test_a_long_episode_is_relabelled_in_spans(monkeypatch):
    monkeypatch.setattr(relabelling, "LONGEST_SPAN", 2)
    batch = sampled(played(Slider(), 40, hindsight_share=1)[0])
    start, end = (one["observation"][:, 1] for one in (batch.observations, batch.next_observations))
    assert (end <= start // 2 * 2 + 2).all() and (end - start == 2).any()


def test_both_goals_share_the_statistics_of_both():
    learner, episodes = played(Slider(), 30, normalize_observations=True)
    goals = [step["desired_goal"] for steps in episodes.values() for step in steps]
    goals += [
        x for steps in episodes.values() for x in [[0], *(s["achieved_goal"] for s in steps[:-1])]
    ]
    normalizer = learner.policy._weights.normalizer
    assert_same(normalizer["achieved_goal"], normalizer["desired_goal"])
    assert normalizer["desired_goal"].variance[0] == pytest.approx(np.var(goals), rel=1e-4)


def test_it_learns_to_reach_goals():
    settings = FAST | dict(hindsight=True, random_steps=300, normalize_observations=True)
    run = train("td3", StoppingSlider, 2_000, **settings)
    # Any goal is two steps away at the most. Standing still costs about 5.
    assert trimtab.evaluate(run, StoppingSlider, 30).mean > -1


def test_a_resume_and_workers_change_nothing(tmp_path):
    """The stop falls inside episodes, whose `info` the reward needs."""
    env = functools.partial(Slider, effort=0.25)
    settings = HINDSIGHT | dict(num_envs=3, chunk_updates=6, buffer_size=60, replayable=True)
    settings |= dict(log_every=6, learning_starts=12, random_steps=12, normalize_rewards=True)
    whole = train("sac", env, 150, out=tmp_path / "whole", **settings)
    train("sac", env, 150, out=tmp_path / "cut", callback=stop_at(84), **settings)
    trimtab.resume(tmp_path / "cut", env=env, progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert_same(
        whole.policy._weights, train("sac", env, 150, num_workers=2, **settings).policy._weights
    )


def test_a_learner_is_loaded_with_its_goals(tmp_path):
    learner, _ = played(env := Slider(), 20, batch_size=64)
    learner.save(tmp_path)
    assert_same(sampled(trimtab.Learner.load(tmp_path, goal_env=env)), sampled(learner))
    with pytest.raises(trimtab.UsageError, match="goal_env"):
        trimtab.Learner.load(tmp_path)


class Unrewarding(Slider):
    compute_reward = None


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Match, "needs a Dict observation"),
        (Unrewarding, "needs a method compute_reward"),
        (lambda: gym.wrappers.TransformReward(Slider(), lambda r: r - 2), "where step gave -[23]"),
    ],
)
def test_an_environment_that_does_not_suit_is_refused(env, message):
    with pytest.raises(trimtab.UsageError, match=message):
        train("td3", env, 20, **HINDSIGHT)


def test_what_hindsight_has_to_assume_is_said_once():
    with pytest.warns(TrimtabWarning) as caught:
        train(
            "td3", lambda: gym.vector.SyncVectorEnv([lambda: Slider(crash=5)] * 2), 80, **HINDSIGHT
        )
    first, second = (str(one.message) for one in caught)
    assert "another reward" in first and "no compute_terminated" in second


@pytest.mark.parametrize("hindsight", [False, True])
def test_a_goal_environment_without_it_gets_a_hint(hindsight, capsys):
    train("td3", Slider, 20, **HINDSIGHT | dict(hindsight=hindsight, progress=True))
    assert capsys.readouterr().err.count("--hindsight") == (not hindsight)
