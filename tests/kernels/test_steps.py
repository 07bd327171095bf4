import jax
import numpy as np
import optax
import pytest

from tests.helpers import assert_same
from tests.kernels.forcing import SETS, forced
from trimtab.kernels import calls, steps

SHAPES = [(), (1,), (37,), (23, 400), (300, 129)]


def draw(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return [np.float32(scale * rng.normal(size=shape)) for shape in SHAPES]


@jax.jit
def five_steps(params, gradients):
    state = optax.scale_by_adam().init(params)
    for one in gradients:
        params, state = steps.adam(params, one, state, 0.01)
    return params, state


def test_adam_is_the_papers_on_every_path():
    gradients = [draw(seed, 10.0 ** (seed - 4)) for seed in range(1, 6)]
    with forced():
        params, state = first = jax.device_get(five_steps(draw(0), gradients))
    assert state.count == 5
    for i, expected in enumerate(draw(0)):
        m = v = 0
        for t, g in enumerate((np.float64(one[i]) for one in gradients), 1):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            expected = expected - 0.01 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        np.testing.assert_allclose(params[i], expected, atol=2e-6)
        np.testing.assert_allclose(state.mu[i], m, atol=1e-6)
        np.testing.assert_allclose(state.nu[i], v, rtol=1e-5)
    for instructions in SETS:
        with forced(instructions, threads=3):
            assert_same(five_steps(draw(0), gradients), first)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_average_moves_each_lane_by_its_own_step_and_keeps_its_arguments(threads):
    sizes = np.float32([0.005, 0.5, 1])
    params, targets = jax.device_put((draw(0), draw(1)))
    with forced(threads=threads):
        mapped = jax.vmap(steps.incremental_update, (None, None, 0))
        lanes = jax.device_get(mapped(params, targets, sizes))
        steps.incremental_update(params, targets, 0.5)
    assert_same(targets, draw(1))
    for moved, new, old in zip(lanes, draw(0), draw(1), strict=True):
        expected = [old + float(size) * (np.float64(new) - old) for size in sizes]
        np.testing.assert_allclose(moved, expected, atol=1e-6)
        np.testing.assert_array_equal(moved[2], new)


def test_arrays_of_unequal_shapes_are_an_error():
    three, four = np.ones(3, np.float32), np.ones(4, np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"has shape \[4\]; it must be \[3\]"):
        jax.block_until_ready(calls.call("average", [np.float32(1), three, four], [four]))
