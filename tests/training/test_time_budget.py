"""The clock is the test's own, and moves only when the environment steps."""

import time

import pytest

import trimtab
from tests.helpers import FAMILIES, stop_at, train
from tests.probes import Constant
from tests.studies.running import record
from trimtab import UsageError
from trimtab.config.budget import UNLIMITED
from trimtab.training import pacing


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def env(self, seconds=0.01):
            class Slow(Constant):
                def step(env, action):
                    self.now += seconds
                    return super().step(action)

            return lambda: Slow(length=20)

    def read():
        clock.now += 1e-9
        return clock.now

    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", read)
    return clock


@FAMILIES
def test_a_run_ends_on_time_with_its_evaluation_and_its_rates_follow_the_clock(
    agent, clock, tmp_path
):
    paces = {}

    def watch(event):
        if "eval/return" not in event.metrics:  # An evaluation moves the clock on before this.
            paces[clock.now] = event.metrics.get("learner/pace")

    run = train(
        agent,
        clock.env(),
        None,
        time="10s",
        out=tmp_path,
        anneal=True,
        eval_every=300,
        eval_episodes=5,
        eval_max_steps=20,
        log_every=50,
        callback=watch,
    )
    assert 9 < clock.now <= 10 and run.evaluations[-1].step == run.step
    assert run.evaluations[-1].wall_time == pytest.approx(clock.now, abs=1e-3)
    # From the first evaluation on it knows that the last one and its margin will need 1.5 s.
    logged = {at: pace for at, pace in paces.items() if pace is not None and 4.2 < at < 8.5}
    assert len(logged) >= 4
    assert list(logged.values()) == pytest.approx([1 - at / 8.5 for at in logged], abs=0.02)
    found = record(tmp_path)
    assert (found["status"], found["time"], found["repeatable"]) == ("finished", 10, False)
    assert found["equivalent"]["steps"] == run.step


def test_steps_end_a_run_if_they_come_first(clock):
    assert train("td3", clock.env(), 100, time=60).step == 100


def test_resuming_uses_what_is_left_and_a_new_total_extends(clock, tmp_path):
    env, again = clock.env(), dict(progress=False)
    train("td3", env, None, time=5, out=tmp_path, log_every=100, callback=stop_at(200))
    clock.now += 1_000
    assert trimtab.resume(tmp_path, env=env, **again).step == pytest.approx(470, abs=2)
    assert trimtab.resume(tmp_path, env=env, **again).step == pytest.approx(470, abs=2)
    with pytest.raises(UsageError, match=r"already used 4\.7s; time is the new total, not 2s"):
        trimtab.resume(tmp_path, time=2, env=env, **again)
    assert trimtab.resume(tmp_path, time=6, env=env, **again).step == pytest.approx(570, abs=2)
    assert trimtab.resume(tmp_path, 700, env=env, **again).step == 700
    assert (record(tmp_path)["time"], record(tmp_path)["repeatable"]) == (None, False)


def test_defaults_fit_the_time_and_chosen_counts_stay(clock, tmp_path):
    every = trimtab.preset("td3").eval_every
    settings = dict(eval_every=every, eval_episodes=1, eval_max_steps=20, learning_starts=600)
    run = train("td3", clock.env(), None, time=20, out=tmp_path, **settings)
    assert run.config.random_steps == pytest.approx(200, abs=2)
    assert record(tmp_path)["settings"]["random_steps"] == run.config.random_steps
    assert record(tmp_path)["equivalent"]["updates_per_step"] == 1
    assert run.config.learning_starts == 600
    earlier = run.evaluations[:-1]
    assert len(earlier) >= 3 and 0.2 * len(earlier) <= 0.045 * 20


def test_a_slow_chunk_is_cut_short_and_sprint_names_frugal_once(clock, capsys, monkeypatch):
    # How far the clock moves during a job is a race between two threads.
    monkeypatch.setattr(pacing.Pacing, "job_seconds", 0.0)
    settings = dict(num_envs=2, actor_hidden=(8,), progress=True)
    run = train("sprint", clock.env(0.02), None, time=8, **settings)
    assert 7 < clock.now <= 8 and run.step < 400
    assert capsys.readouterr().err.count("A step takes 20 ms. The agent frugal") == 1


def test_a_run_that_cannot_end_on_time_still_learns_and_says_so(clock, capsys):
    settings = dict(eval_every=10**6, eval_episodes=30, eval_max_steps=20, progress=True)
    assert train("td3", clock.env(), None, time=4, **settings).step == pytest.approx(200, abs=2)
    assert "The run ended 4s late" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("per_step", "early", "later"),
    [(5e-4, 0.5, 0.5), (2e-4, 1 / 4, 0.2), (1e-6, 1 / 4, 1 / 32), (1, 1, 1)],
)
def test_balanced_updates_take_as_long_as_collecting_within_bounds(per_step, early, later, clock):
    config, paced = trimtab.preset("sprint").replace(learning_starts=0), pacing.Pacing()
    paced.balances, dues = True, []
    for block in range(40):
        paced.collecting()
        clock.now += 800 * per_step + 30 * (block == 5)  # An evaluation.
        dues.append(paced.updates(config, 800 * block, 800 * (block + 1)))
        paced.learned(dues[-1], 1e-3 * dues[-1] + 5 * (block == 0))  # A compilation.
    assert dues == [800 * config.updates_per_step] * 2 + [800 * early] * 28 + [800 * later] * 10


@pytest.mark.parametrize(("settings", "ratio"), [({}, 1), ({"updates_per_step": 0.5}, 0.5)])
def test_only_a_ratio_that_nobody_chose_is_balanced(settings, ratio, clock, tmp_path, monkeypatch):
    learned = pacing.Pacing.learned
    monkeypatch.setattr(pacing.Pacing, "learned", lambda self, n, _: learned(self, n, n * 1e-4))
    small = dict(num_envs=2, actor_hidden=(8,), chunk_updates=2, learning_starts=10)
    train("sprint", clock.env(0.001), None, time=2, out=tmp_path, **small | settings)
    assert record(tmp_path)["equivalent"]["updates_per_step"] == pytest.approx(ratio, abs=0.05)


def test_a_cooldown_falls_to_a_tenth_by_the_steps_or_the_clock():
    config = trimtab.preset("td3").replace(cooldown=0.5)
    by_steps, by_clock = config._fit_to_run(1_000), config._fit_to_run(UNLIMITED)
    for share, pace in {0: 1, 0.5: 1, 0.75: 0.55, 1: 0.1, 2: 0.1}.items():
        assert by_steps._pace(1_000 * share) == by_clock._pace(9, share) == pytest.approx(pace)
    assert config._pace(10**6) == 1  # A Learner has no end.
    assert by_clock._extended(1_000).anneal_steps == 1_000
    with pytest.raises(UsageError, match="follow the clock"):
        config.replace(anneal_steps=5)._fit_to_run(UNLIMITED)
