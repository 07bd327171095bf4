"""Changing a run while it trains, or as it resumes."""

import functools
import io

import gymnasium as gym
import jax
import pytest
from rich.console import Console

import trimtab
from tests.helpers import FAMILIES, assert_same, assert_same_run, stop_at, train
from tests.probes import Constant, Match
from tests.studies.running import record
from trimtab import UsageError
from trimtab.cli.main import main
from trimtab.training import progress


class Adjustable(Constant):
    def set_reward(self, reward, *, times=1):
        self.reward = reward * times
        return self.length


def wrapped():
    return gym.Wrapper(Adjustable())


def vector():
    return gym.vector.SyncVectorEnv([wrapped] * 2)


def at(step, action):
    return lambda event: event.step == step and action(event)


def test_callbacks_run_in_order_and_their_logs_reach_tensorboard(tmp_path):
    seen = []
    callbacks = [lambda event: event.log("my/reach", event.step / 4), seen.append]
    train("td3", Constant, 20, log_every=10, out=tmp_path, callback=callbacks)
    assert [event.metrics["my/reach"] for event in seen] == [2.5, 5]
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"my/reach") == 2
    with pytest.raises(UsageError, match="only while that event's callbacks run"):
        seen[0].set(actor_lr=0)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ([print, None], "callback must be a function of one event, or a list"),
        (lambda event: event.log("reach", "far"), "the value of 'reach' must be one number"),
        (lambda event: event.log(0.8, "reach"), "takes a name and a number"),
        (lambda event: event.set(batch_size=8), "batch_size cannot change.*These can: gamma"),
        (lambda event: event.set(reward_scale=2), "reward_scale cannot change"),
        (lambda event: event.set(actor_lr=-1), "actor_lr must be at least 0"),
        (lambda event: event.call_envs("set_rewards", 1), "Did you mean 'set_reward'"),
        (lambda event: event.call_envs("reward", 1), "is no method"),
        (lambda event: event.call_envs("reset"), "a method besides reset"),
    ],
)
def test_misuse_is_named(callback, message):
    with pytest.raises(UsageError, match=message):
        train("td3", Adjustable, 20, callback=callback)


def test_a_learned_temperature_cannot_be_set():
    with pytest.raises(UsageError, match="learns alpha"):
        train("sac", Match, 16, callback=lambda event: event.set(alpha=0.5))


@FAMILIES
def test_a_rate_of_zero_holds_the_actor_from_that_step_on(agent):
    def actor(policy):
        return policy._actor.net

    policies = {}
    callbacks = [at(32, lambda e: e.set(actor_lr=0)), lambda e: policies.update({e.step: e.policy})]
    run = train(agent, Match, 64, log_every=16, callback=callbacks)
    assert_same(actor(policies[32]), actor(run.policy))
    assert run.config.actor_lr == 0
    with pytest.raises(AssertionError):
        assert_same(actor(policies[16]), actor(policies[32]))


@pytest.mark.parametrize(
    ("agent", "numbers"),
    [("td3", dict(gamma=0.5, tau=0.3, critic_l2=0.1)), ("ppo", dict(gamma=0.5, clip_range=0.01))],
)
def test_a_number_that_is_set_before_any_update_equals_one_that_was_given(agent, numbers):
    later = train(agent, Match, 40, log_every=1, callback=at(1, lambda e: e.set(**numbers)))
    assert_same(later.policy._weights, train(agent, Match, 40, **numbers).policy._weights)


@FAMILIES
def test_changes_survive_a_resume_unless_a_crash_undid_them(agent, tmp_path):
    changes = [at(20, lambda e: e.set(critic_lr=0.01)), at(40, lambda e: e.set(gamma=0.5))]
    run = functools.partial(
        train, agent, Match, 64, log_every=10, checkpoint_every=30, replayable=True
    )
    run(out=tmp_path / "whole", callback=changes)
    with pytest.raises(ZeroDivisionError):
        run(out=tmp_path / "crashed", callback=[*changes, at(50, lambda event: 1 / 0)])
    assert record(tmp_path / "crashed")["settings"]["gamma"] == 0.5
    trimtab.resume(tmp_path / "crashed", callback=changes[1])
    assert_same_run(tmp_path / "whole", tmp_path / "crashed")
    first, second = record(tmp_path / "crashed")["changes"]
    assert (first["step"], first["set"]) == (20, {"critic_lr": 0.01})
    assert second == {"step": 40, "set": {"gamma": 0.5}, "before": {"gamma": 0.99}}


@pytest.mark.parametrize(
    ("env", "settings"), [(wrapped, {}), (wrapped, dict(num_workers=2)), (vector, {})]
)
def test_call_envs_reaches_every_training_environment_and_no_other(env, settings):
    events, answers = [], []

    def change(event):
        with pytest.raises(UsageError, match="has no method 'missing'"):
            event.call_envs("missing")
        answers.extend([event.call_envs("set_reward", 3, times=2), event.call_envs("reward")])

    settings |= dict(num_envs=2, log_every=10, eval_every=20 * (not settings), eval_episodes=1)
    run = train("td3", env, 20, callback=[at(10, change), events.append], **settings)
    assert answers == [[5, 5], [6, 6]]
    assert [event.metrics["train/return"] for event in events] == [5, 30]
    assert [evaluation.mean for evaluation in run.evaluations] in ([5], [])


def test_a_resume_lets_the_callbacks_call_the_environments_again_before_any_step(tmp_path):
    events = []
    callbacks = [lambda event: event.call_envs("set_reward", 2), events.append]
    train("td3", Adjustable, 60, out=tmp_path, log_every=10, callback=[*callbacks, stop_at(20)])
    assert record(tmp_path)["changes"] == [
        {"step": 10, "call_envs": "set_reward", "arguments": "2"}
    ]
    trimtab.resume(tmp_path, callback=[*callbacks, stop_at(30)])
    returns = [(event.step, event.metrics.get("train/return")) for event in events]
    assert returns == [(10, 5), (20, 10), (20, None), (30, 10)]
    with pytest.warns(UserWarning, match="pass the callback again"):
        trimtab.resume(tmp_path)
    assert [one["exact"] for one in record(tmp_path)["resumes"]] == [False, False]


def test_a_resume_takes_new_rates_and_evaluation_settings(tmp_path, capsys):
    old = train("td3", Match, 30, out=tmp_path, replayable=True)
    resume = ["resume", str(tmp_path), "--quiet", "--actor-lr", "0"]
    assert main(resume) == 2 and "Give it more steps" in capsys.readouterr().err
    assert main([*resume, "--steps", "50", "--hidden", "8"]) == 2
    assert "hidden cannot change" in capsys.readouterr().err
    assert main([*resume, "--steps", "50", "--eval-every", "20", "--eval-episodes", "3"]) == 0
    run = trimtab.resume(tmp_path)
    assert [(one.step, len(one.returns)) for one in run.evaluations] == [(30, 3), (40, 3), (50, 3)]
    assert_same(old.policy._actor, run.policy._actor)
    before = record(tmp_path)["resumes"][0]["before"]["settings"]
    assert before == {"actor_lr": 3e-4, "eval_every": 0, "eval_episodes": 10}


def test_off_policy_annealing_scales_every_learning_rate():
    def by_hand(event):
        rate = 0.25 * (1 - event.step / 16)  # Powers of two, so that no rounding differs.
        event.set(actor_lr=rate, critic_lr=rate, alpha_lr=rate)

    rates = dict(actor_lr=0.25, critic_lr=0.25, alpha_lr=0.25, learning_starts=4, log_every=1)
    events = []
    annealed = train("sac", Match, 16, anneal=True, callback=events.append, **rates).policy
    assert_same(
        annealed._weights, train("sac", Match, 16, callback=by_hand, **rates).policy._weights
    )
    assert events[7].metrics["learner/pace"] == 0.5


@pytest.mark.parametrize("agent", ["sprint", "td3", "ppo"])
def test_other_numbers_and_another_length_compile_nothing(agent, tmp_path, caplog):
    config, watched = trimtab.preset(agent), dict(eval_every=50, eval_episodes=1, num_envs=1)
    others = {name: value / 2 for name, value in config._numbers().items()}
    assert {"gamma", "actor_lr"} <= others.keys()
    watched |= dict(out=tmp_path, overwrite=True)
    train(agent, Match, 100, **watched)
    with jax.log_compiles():
        train(agent, Match, 150, seed=1, anneal=True, **watched | others)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(1)
        assert "Compiling" in caplog.text


def test_the_bar_says_when_something_compiles(monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True)
    monkeypatch.setattr(progress, "progress_console", lambda *_: console)
    bar = progress.Progress(1000, None, shown=True)
    with bar.showing():
        bar.start(20, lambda: 0)
        assert "compiling" not in screen.getvalue()
        jax.jit(lambda x: x + 1)(1)
        assert "20/1,000  compiling" in screen.getvalue()
        assert screen.getvalue().endswith("20/1,000")
