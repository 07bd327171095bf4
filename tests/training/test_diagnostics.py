import jax
import numpy as np
import pytest

from tests.helpers import FAST, train, untrained_on_purpose
from tests.probes import Constant, Match
from trimtab import UsageError
from trimtab.agents.off_policy.diagnostics import smoothing_gap

MEASURED = dict(value_bias=True, value_bias_samples=12, replayable=True)


def test_the_smoothing_gap_is_half_the_curvature():
    def q(actions):
        return (
            jax.numpy.sin(2 * actions[:, 0])
            + actions[:, 0] * actions[:, 1]
            - 3 * actions[:, 1] ** 2
        )

    rng = np.random.default_rng(0)
    actions, noise = rng.uniform(0, 1, (500, 2)), rng.normal(size=(20, 500, 2))
    trace = np.mean(-4 * np.sin(2 * actions[:, 0]) - 6)
    assert smoothing_gap(q, np.float32(actions), 0.1, np.float32(noise)) == pytest.approx(
        0.5 * 0.01 * trace, rel=0.04
    )


def test_the_logged_gap_finds_a_known_curvature():
    run = train(
        "td3", Match, 2_000, random_steps=2_000, diagnostics_every=2_000, reward_scale=3, **FAST
    )
    assert run.diagnostics[-1]["smoothing_gap"] == pytest.approx(-(0.2**2), abs=0.015)


@untrained_on_purpose
def test_true_returns_run_past_the_time_limit():
    """An untrained critic says 0, and 44 steps are worth (1 − 0.9⁴⁴) / 0.1."""
    untrained = dict(learning_starts=60, last_layer_init=0, gamma=0.9, diagnostics_every=60)
    (row,) = train("td3", Constant, 60, **untrained, **MEASURED).diagnostics
    true = (1 - 0.9**44) / 0.1
    expected = dict(value_estimate=0, value_true=true, value_bias=-true, value_bias_se=0)
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@untrained_on_purpose
def test_soft_returns_have_no_bonus_on_the_first_action():
    """Two steps of reward 1, by a unit Gaussian whose squashed entropy is 0.67."""
    settings = dict(
        MEASURED, value_bias_samples=400, learning_starts=400, last_layer_init=0, entropy="fixed"
    )
    run = train(
        "sac", lambda: Constant(2, True), 400, gamma=0.5, alpha=2, diagnostics_every=400, **settings
    )
    (row,) = run.diagnostics
    assert row["policy_sigma"] == 1
    assert row["value_true"] == pytest.approx((1 + 0.5 * (1 + 2 * 0.67) + 1) / 2, abs=0.03)


def test_a_trained_critic_is_compared_on_the_same_pairs():
    run = train(
        "td3", Match, 2_000, random_steps=1_000, diagnostics_every=2_000, **FAST, **MEASURED
    )
    (row,) = run.diagnostics
    assert abs(row["value_bias"]) < 0.1 and 0 < row["value_bias_se"] < 0.02


@untrained_on_purpose
def test_dm_control_is_played_past_its_time_limit():
    kwargs = {"task_kwargs": {"time_limit": 0.03}}
    settings = dict(
        MEASURED,
        value_bias_samples=2,
        gamma=0.8,
        diagnostics_every=20,
        learning_starts=20,
        last_layer_init=0,
    )
    (row,) = train(
        "td3", "dm_control/cartpole-balance-v0", 20, env_kwargs=kwargs, **settings
    ).diagnostics
    assert row["value_true"] > 4.5  # Each restart would pay 0 in place of about 1.


def test_the_true_value_has_the_critics_own_discount_and_clipped_rewards():
    settings = dict(gamma=0.9, horizon_growth=2, cooldown=0.1, clip_rewards=True, replayable=True)
    settings |= dict(value_bias=True, value_bias_samples=2, diagnostics_every=40)
    run = train("td3", Constant, 80, env_kwargs={"reward": 5}, **settings)
    assert run.diagnostics[0]["value_true"] == pytest.approx(2 / (1 - 0.9**2), rel=0.02)


def test_value_bias_needs_a_simulator():
    with pytest.raises(UsageError, match="replayable=True"):
        train("td3", Constant, 60, value_bias=True, diagnostics_every=10)
