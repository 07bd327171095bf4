import jax
import numpy as np
import pytest
from scipy import stats

from trimtab import normalization


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_moments_match_numpy_at_any_scale(scale):
    rng = np.random.default_rng(0)
    values, valid = scale * rng.normal([5, -100], [1, 3], (20, 6, 2)), rng.random((20, 6)) < 0.5
    valid[0] = False
    moments = normalization.init_moments(2)
    for batch in zip(np.float32(values), valid, strict=True):
        moments = jax.jit(normalization.update_moments)(moments, *batch)
    expected = (values[valid] - values[valid].mean(0)) / values[valid].std(0)
    np.testing.assert_allclose(
        normalization.standardize(moments, np.float32(values[valid])), expected, atol=1e-4
    )


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("rows", [1, 50])
def test_only_heavy_tails_widen_the_spread_and_at_any_scale(scale, rows):
    rng, size = np.random.default_rng(0), 1_000
    drifting = rng.laplace(size=size) + np.linspace(0, 3, size)
    values = scale * np.stack([drifting, rng.random(size) < 0.1, 50 + rng.random(size)], 1)
    valid = rng.random(size) < 0.8
    valid[:rows], values[~valid] = False, 0
    moments = normalization.init_moments(3, tails=True)
    for batch in zip(np.float32(values).reshape(-1, rows, 3), valid.reshape(-1, rows), strict=True):
        moments = jax.jit(normalization.update_moments)(moments, *batch)
    widening = stats.kurtosis(values[valid], fisher=False) / 3
    assert list(widening > 1) == [True, True, False]
    expected = values[valid].std(0) * np.maximum(widening, 1)
    np.testing.assert_allclose(normalization.spread(moments), expected, rtol=2e-3)


def test_one_glitch_hardly_widens_the_spread():
    values = np.random.default_rng(0).normal(size=(20, 1_000, 1)).astype(np.float32)
    values[10, 0] = 100
    moments = normalization.init_moments(1, tails=True)
    for batch in values:
        moments = jax.jit(normalization.update_moments)(moments, batch, np.ones(1_000, bool))
    assert stats.kurtosis(values.ravel()) > 1_000
    assert normalization.spread(moments) == pytest.approx(values.std(), rel=0.1)


def test_a_constant_feature_stays_near_zero_and_outliers_are_clipped():
    values = np.float32([[0.1, 0, i % 2] for i in range(30)])
    moments = normalization.update_moments(normalization.init_moments(3), values, np.ones(30, bool))
    np.testing.assert_allclose(
        normalization.standardize(moments, np.float32([[0.1, 0, 99]])), [[0, 0, 10]], atol=0.05
    )


def test_only_a_reward_that_lasts_counts_past_a_time_limit():
    rewards, cut = np.float32([[3, 0.5, 9], [0, 100, 9]]), np.array([[1, 0, 0], [0, 1, 0]], bool)
    scale, before = normalization.init_return_scale(), np.float32([-2, 0, 9])
    found = normalization.past_time_limits(scale, before, rewards, cut, 0.9)
    assert found.peak == pytest.approx(20)


@pytest.mark.parametrize("spike", [0, 500])
def test_the_reward_divisor_matches_a_plain_loop(spike):
    rng = np.random.default_rng(0)
    rewards, ended = rng.uniform(-1, 1, (40, 2)), rng.random((40, 2)) < 0.7
    rewards[20, 0] += spike
    ended[20, 0] = True
    returns, running = [], np.zeros(2)
    for reward, end in zip(rewards, ended, strict=True):
        returns.append(0.9 * running + reward)
        running = returns[-1] * ~end
    scale, running = normalization.init_return_scale(), np.zeros(2, np.float32)
    for half in (slice(0, 20), slice(20, 40)):
        rows = np.float32(rewards[half]), ended[half], np.ones((20, 2), bool)
        scale, running = normalization.update_return_scale(scale, running, *rows, 0.9)
    expected = np.abs(returns).max() / 4 if spike else np.std(returns)
    assert normalization.reward_divisor(scale) == pytest.approx(expected, rel=1e-5)
