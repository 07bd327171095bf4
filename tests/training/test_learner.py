"""The user's own loop."""

import json
import signal
import threading
import time

import gymnasium as gym
import numpy as np
import pytest

import trimtab
from tests.helpers import SMALL_BY_FAMILY, assert_same, box, contents, everything, train
from tests.probes import Counter, Match, Sampled, structured
from trimtab import UsageError
from trimtab.cli.main import main
from trimtab.seeding import Stream, derive_seed
from trimtab.training.device import Direct, Server

EARLY = dict(random_steps=8, learning_starts=8)
AGENTS = {
    "steps": ("td3", EARLY | dict(normalize_observations=True)),
    "chunks": ("td3", EARLY | dict(chunk_updates=5)),
    "rollouts": ("ppo", {}),
}
ZERO = np.zeros(2, np.float32)


def make(agent, env=Match, **settings):
    small = dict(hidden=(16, 16), batch_size=32) | SMALL_BY_FAMILY[trimtab.preset(agent).family]
    return trimtab.Learner(agent, env.observation_space, env.action_space, **small | settings)


class Player:
    """A user's loop, with the episodes' seeds that `train` would choose."""

    def __init__(self, env):
        self.env, self.episodes = env, 0
        self.reset()

    def reset(self):
        self.observation, _ = self.env.reset(
            seed=derive_seed(0, Stream.ENVIRONMENTS, 0, self.episodes)
        )
        self.episodes += 1

    def play(self, learner, steps, change=lambda action: action):
        for _ in range(steps):
            action = change(learner.act(self.observation))
            following, reward, terminated, truncated, _ = self.env.step(action)
            learner.observe(self.observation, action, reward, following, terminated, truncated)
            self.observation = following
            if terminated or truncated:
                self.reset()
        return learner


def stored(learner, folder):
    learner.save(folder, overwrite=True)
    return everything(folder)[0]


@pytest.mark.parametrize("mode", AGENTS)
def test_the_own_loop_learns_what_train_does_across_a_save_and_a_load(mode, tmp_path):
    agent, settings = AGENTS[mode]
    player = Player(Match())
    player.play(make(agent, **settings), 25).save(tmp_path)
    learner = player.play(trimtab.Learner.load(tmp_path), 25)
    assert_same(learner.policy._weights, train(agent, Match, 50, **settings).policy._weights)
    assert (learner.step, learner.policy.step) == (50, 50)
    assert learner.metrics["updates"] == {"td3": 42, "ppo": 3}[agent]


def test_the_folder_works_with_load_eval_and_export(tmp_path, capsys):
    learner = Player(Match()).play(make("td3", **EARLY), 12)
    learner.set(actor_lr=1e-4)
    learner.save(folder := tmp_path / "rig")
    assert trimtab.load(folder)(ZERO) == learner.policy(ZERO)
    assert main(["export", str(folder), str(tmp_path / "policy.onnx")]) == 0
    assert main(["eval", str(folder), "--env", "tests.probes:Match"]) == 0
    assert main(["eval", str(folder)]) == 2 and "--env" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"Go on with trimtab\.Learner\.load"):
        trimtab.resume(folder, env=Match)
    (change,) = json.loads((folder / "run.json").read_text())["changes"]
    assert change == {"step": 12, "set": {"actor_lr": 1e-4}, "before": {"actor_lr": 3e-4}}
    assert trimtab.Learner.load(folder).config.actor_lr == 1e-4


def test_saving_replaces_another_run_only_on_request(tmp_path):
    old = train("td3", Match, 21, out=tmp_path, **EARLY)
    learner, before = trimtab.Learner.load(tmp_path), contents(tmp_path)
    assert_same(learner.policy._weights, old.policy._weights)
    with pytest.raises(UsageError, match="already holds a run"):
        learner.save(tmp_path)
    assert contents(tmp_path) == before
    player = Player(Match())
    player.play(learner, 2).save(tmp_path, overwrite=True)
    player.play(learner, 2).save(tmp_path)
    # The open episode of the first run ended at its step 21.
    assert everything(tmp_path)[0]["steps0"]["episodes"][19:25, 0].tolist() == [
        9,
        10,
        11,
        11,
        12,
        12,
    ]
    assert trimtab.Learner.load(tmp_path).step == 25 and not (tmp_path / "evaluations.csv").exists()
    with pytest.raises(UsageError, match="already holds a run"):
        make("td3").save(tmp_path)


def test_the_action_that_was_taken_is_stored(tmp_path):
    def limit_in_place(action):
        return np.minimum(action, 5, out=action)

    env = Sampled(box(2), box(1, low=4, high=8))
    learner = Player(env).play(make("td3", env), 12, limit_in_place)
    taken = stored(learner, tmp_path)["steps0"]["actions"][:12, 0]
    assert 5 in env.actions and 2 * taken + 6 == pytest.approx(np.array(env.actions))


def test_an_on_policy_learner_keeps_its_draw_unless_the_action_was_changed(tmp_path):
    learner = make("ppo", distribution="squashed_gaussian", initial_sigma=7)
    player, proposed = Player(Match()), []
    player.play(learner, 10, lambda action: proposed.append(action) or action)
    player.play(learner, 1, lambda action: [0.5])
    draws = stored(learner, tmp_path)["learner/rollout/draws"][:, 0]
    assert np.tanh(draws) == pytest.approx(np.array([*proposed, [0.5]]), abs=1e-6)
    assert np.abs(draws).max() > 8  # Beyond what the action could tell.


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (dict(observation=np.zeros(3)), r"step 2: the observation has shape \(3,\)"),
        (dict(observation=(ZERO, {})), r"this is \(observation, info\)"),
        (dict(observation=np.zeros((2, 2))), "2 observation.*num_envs is 1"),
        (dict(next_observation=[0, np.nan]), "in next_observation, the observation holds NaN"),
        (dict(action=[1.5]), r"the action is 1\.5, and should lie between"),
        (dict(action=np.nan), "the action is nan"),
        (dict(action=[0, 0]), r"the action has shape \(2,\), not \(1,\)"),
        (dict(action="left"), "the action is not an array of numbers"),
        (dict(reward=np.inf), "the reward is inf"),
        (dict(reward=None), "the reward must be one number"),
        (dict(truncated={}), "truncated must be one number"),
    ],
)
def test_a_bad_step_is_refused_and_leaves_no_trace(wrong, message):
    good = dict(observation=ZERO, action=0.5, reward=1, next_observation=[0, 0])
    good |= dict(terminated=0, truncated=np.False_)
    learner = make("td3", buffer_size=100)
    learner.observe(**good)
    with pytest.raises(UsageError, match=message):
        learner.observe(**good | wrong)
    assert learner.step == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(eval_every=10), "eval_every is for train"),
        (dict(action_repeat=2), "Do that in your loop"),
        (dict(anneal=True), "anneal needs anneal_steps"),
        (dict(realtime=True), "realtime needs .* chunk_updates"),
        (dict(learning_rate=1), "Unknown setting"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        make("td3", **settings)


def test_structured_observations_discrete_actions_and_batches():
    env = Sampled(structured(), gym.spaces.Discrete(3, start=-1))
    learner = make("ppo", env, num_envs=2, conv_filters=(2,))
    observations = [env.observation_space.sample() for _ in range(2)]
    assert learner.act(observations).shape == (2,)
    learner.observe(observations, [-1, 1], [0, 1], observations, [0, 1], [0, 0])
    assert learner.step == 2
    with pytest.raises(UsageError, match=r"should take \(3,\) values from \(-1,\) on"):
        learner.observe(observations, [0, 2], [0, 1], observations, [0, 1], [0, 0])
    with pytest.raises(UsageError, match="needs continuous actions"):
        make("td3", env)


@pytest.mark.parametrize("settings", [{}, dict(chunk_updates=5)])
def test_an_unannounced_reset_ends_the_episode_and_keeps_its_last_observation(settings, tmp_path):
    player = Player(Counter())
    learner, last = player.play(make("td3", Counter, **settings), 1), player.observation
    player.reset()
    named = stored(player.play(learner, 1), tmp_path)
    assert named["steps0"]["episodes"][:2, 0].tolist() == [0, 1]
    assert not named["steps0"]["terminated"].any()
    assert named["finals0"]["observation"][0, 0].tolist() == last.tolist()
    with pytest.warns(UserWarning, match="Read the sensors once per step"):
        for t in range(10):
            learner.observe([t, 0], 0, 0, [t, 1], False, False)


@pytest.mark.parametrize("realtime", [False, True])
def test_act_does_not_wait_for_updates_in_the_background(realtime, monkeypatch):
    learner = make("td3", chunk_updates=5, learning_starts=0, realtime=realtime)
    player, release, real = Player(Match()), threading.Event(), Direct.learn
    monkeypatch.setattr(Direct, "learn", lambda *given: release.wait(60) and real(*given))
    player.play(learner, 9)
    learner.act(ZERO)
    if realtime:
        with pytest.warns(UserWarning, match="some are skipped"):
            player.play(learner, 11)
    assert learner.metrics == {"updates": 0}
    release.set()
    assert learner.policy.step == (20 if realtime else 9) and learner.metrics["updates"] == 5


def test_ctrl_c_during_an_update_loses_nothing(monkeypatch):
    learner, real = make("td3", kernels="xla", learning_starts=0), Direct.learn

    def interrupted(*given):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        real(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Direct, "learn", interrupted)
        Player(Match()).play(learner, 1)
    assert learner.metrics["updates"] == 1


def test_an_update_that_keeps_the_actor_runs_beside_the_step_and_changes_no_bit(monkeypatch):
    order, act, learn = [], Server.act, Server.learn
    monkeypatch.setattr(Server, "act", lambda *given: order.append("act") or act(*given))
    monkeypatch.setattr(
        Server, "learn", lambda *given: order.extend(["update"] * given[2]) or learn(*given)
    )

    def played(overlaps):
        learner = make("td3", **AGENTS["steps"][1])
        learner._engine._overlaps = overlaps
        Player(Match()).play(learner, 21, lambda action: order.append("step") or action)
        return learner.policy._weights, " ".join(order[-7:-1])

    (first, overlapped), (second, plain) = played(True), played(False)
    assert (overlapped, plain) == (
        "act update step update act step",
        "update act step update act step",
    )
    assert_same(first, second)


def test_a_slow_loop_learns_the_same_as_a_quick_one():
    """The compiled call that serves the steps ends while it waits, and is started again."""
    slow = Player(Match()).play(make("td3", **EARLY), 14, lambda a: time.sleep(0.015) or a)
    assert_same(
        slow.policy._weights, Player(Match()).play(make("td3", **EARLY), 14).policy._weights
    )
