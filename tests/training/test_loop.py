import functools
import time

import numpy as np
import pytest

import trimtab
from tests.helpers import assert_same, box, stop_at, train, untrained_on_purpose
from tests.probes import Constant, Match, Sampled
from trimtab import UsageError, backend
from trimtab.agents.compiled import CompiledAgent
from trimtab.training import engine
from trimtab.training.device import Direct

DIAGNOSED = dict(diagnostics_every=150, value_bias=True, value_bias_samples=2)
MODES = {
    "fused": ("sac", {}, DIAGNOSED),
    "chunked": ("sac", dict(chunk_updates=10, updates_per_step=0.5, num_envs=2), DIAGNOSED),
    "rollouts": ("ppo", dict(num_envs=2), dict(eval_sample=True)),
}


@pytest.mark.parametrize("mode", MODES)
def test_only_the_seed_decides_what_is_learned(mode, tmp_path):
    agent, settings, watched = MODES[mode]
    learn = functools.partial(
        train, agent, "Pendulum-v1", 300, normalize_observations=True, **settings
    )
    watched = watched | dict(eval_every=70, eval_episodes=1, log_every=13, checkpoint_every=90)
    watched |= dict(out=tmp_path, callback=lambda event: None)
    plain = learn().policy._weights
    assert_same(plain, learn(**watched).policy._weights)
    with pytest.raises(AssertionError):
        assert_same(plain[0], learn(seed=1).policy._weights[0])


def test_chunks_lag_by_one_whatever_the_timing(monkeypatch):
    def play():
        env, policies = Sampled(box(1, low=0.5, high=0.5001)), {}
        settings = dict(
            chunk_updates=10, random_steps=0, learning_starts=0, exploration_sigma=0, actor_lr=0.01
        )
        train(
            "ddpg",
            env,
            60,
            log_every=10,
            callback=lambda e: policies.update({e.step: e.policy}),
            **settings,
        )
        return np.array(env.actions), policies

    actions, policies = play()
    for start in (20, 30, 40, 50):
        np.testing.assert_allclose(
            actions[start : start + 10], [policies[start - 10]([0.5])] * 10, atol=1e-3
        )
        assert abs(actions[start] - policies[start]([0.5])) > 1e-3
    quick = Direct.learn
    monkeypatch.setattr(Direct, "learn", lambda *arguments: time.sleep(0.05) or quick(*arguments))
    np.testing.assert_array_equal(play()[0], actions)


def test_without_chunks_every_action_comes_from_the_newest_weights():
    env, policies = Sampled(box(1, low=0.5, high=0.5001)), []
    settings = dict(
        random_steps=0, learning_starts=0, exploration_sigma=0, actor_lr=0.01, log_every=1
    )
    train("ddpg", env, 8, callback=lambda event: policies.append(event.policy), **settings)
    np.testing.assert_allclose(
        env.actions[1:], [policy([0.5]) for policy in policies[:-1]], atol=1e-4
    )


@pytest.mark.parametrize(("rate", "updates"), [(0.3, 24), (2, 160)])
def test_periods_and_updates_count_steps_over_all_environments(rate, updates):
    events = []
    settings = dict(
        num_envs=3, learning_starts=22, eval_every=25, log_every=50, updates_per_step=rate
    )
    run = train("td3", Constant, 100, callback=events.append, **settings)
    assert [evaluation.step for evaluation in run.evaluations] == [27, 51, 75, 102]
    assert events[-1].metrics["learner/updates"] == updates
    assert events[-1].evaluation == run.evaluations[-1]


def test_a_callback_stops_the_run_and_it_is_evaluated():
    run = train("td3", Constant, 60, log_every=10, eval_every=25, callback=stop_at(30))
    assert run.step == 30 and [evaluation.step for evaluation in run.evaluations] == [25, 30]


def test_a_buffer_larger_than_memory_is_refused_unless_the_run_is_short(tmp_path):
    wide = functools.partial(train, "td3", lambda: Sampled(box(10_000)), buffer_size=10**9)
    with pytest.raises(UsageError, match=r"needs 42,0\d\d.\d GB.*buffer_size"):
        wide(10**9, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert wide(20).step == 20


@pytest.mark.parametrize("settings", [{}, dict(num_envs=2), dict(chunk_updates=2, kernels="xla")])
def test_the_buffer_is_updated_in_place(settings, monkeypatch):
    programs, real = [], backend.compile_update

    def spy(function, serial, donated):
        jitted = real(function, serial, donated)

        def call(*arrays):
            programs.append(jitted.lower(*arrays).compile().memory_analysis())
            return jitted(*arrays)

        return call if donated else jitted

    monkeypatch.setattr(backend, "compile_update", spy)
    monkeypatch.setattr(
        engine, "compile_agent", lambda config, *rest: CompiledAgent(config._structure(), *rest)
    )
    train("td3", Match, 10**6, log_every=1, callback=stop_at(1), **settings)
    assert programs[0].alias_size_in_bytes > 2e7 and programs[0].temp_size_in_bytes < 2e5


@untrained_on_purpose
def test_init_from_starts_with_the_networks_and_the_normaliser(finished, tmp_path):
    tune = functools.partial(
        train, "sac", "Pendulum-v1", 20, env_kwargs={"g": 3.0}, init_from=finished.path
    )
    run = tune(normalize_observations=True, learning_starts=20, out=tmp_path)
    old, new = finished.policy._weights, run.policy._weights
    assert_same((old.actors, old.critics, old.log_alpha), (new.actors, new.critics, new.log_alpha))
    assert new.normalizer["observation"].count == 420 and run.config.random_steps == 0
    with pytest.raises(UsageError, match="trained with normalize_observations=True"):
        tune()
    with pytest.raises(UsageError, match="does not fit the environment"):
        train("sac", Constant, 20, init_from=finished.policy)


def test_init_from_on_policy(finished):
    old = train("ppo", Match, 32)
    new = train("trpo", Match, 16, init_from=old.policy, critic_lr=0)
    assert_same(old.policy._weights.value, new.policy._weights.value)
    assert new.policy._weights.actor.normalizer["observation"].count == 48
    with pytest.raises(UsageError, match="trained with family='off-policy'"):
        train("ppo", "Pendulum-v1", 32, init_from=finished.policy)


def test_a_rollout_must_fit_the_run_and_the_memory():
    with pytest.raises(UsageError, match="would learn nothing"):
        train("ppo", Match, 100, rollout_length=101)
    with pytest.raises(UsageError, match=r"needs [\d,.]+ GB.*rollout_length"):
        train("ppo", lambda: Sampled(box(10_000)), 10**9, rollout_length=10**8)
    assert trimtab.preset("ppo")._fit_to_run(100).rollout_length == 100
