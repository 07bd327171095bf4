import itertools

import jax
import numpy as np
import pytest

from trimtab.kernels import convolution, library
from trimtab.kernels.calls import is_native
from trimtab.kernels.convolution import Convolution

CASES = {
    "Atari's first": ((3, 84, 84, 4), 16, Convolution(8, 4, 0, True, False)),
    "read in place, in tiles of every width": (
        (7, 11, 13, 3),
        112,
        Convolution(3, 1, 0, False, False),
    ),
    "read in place, with runs and a rest": ((40, 7, 7, 11), 16, Convolution(3, 2, 0, True, False)),
    "more images than parts": ((37, 9, 9, 5), 7, Convolution(3, 1, 0, True, False)),
    "padded, with a rest": ((2, 10, 7, 3), 33, Convolution(3, 2, 1, False, False)),
    "a kernel wider than the image": ((1, 2, 3, 1), 1, Convolution(5, 3, 2, True, False)),
    "a stride that skips pixels": ((4, 11, 8, 2), 4, Convolution(2, 3, 1, True, False)),
}


@pytest.fixture(autouse=True)
def _registered():
    assert is_native("native")


def drawn(shape, filters, layer):
    rng = np.random.default_rng(0)
    shapes = shape, (layer.kernel**2 * shape[-1], filters), (filters,)
    return [rng.normal(size=one).astype(np.float32) for one in shapes]


def by_loops(layer, x, weight, bias, for_y):
    """The outputs and the three gradients, in float64."""
    k, pad = layer.kernel, layer.padding
    padded = np.pad(np.float64(x), ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    y, for_x, for_weight, for_bias = (np.zeros(a.shape) for a in (for_y, padded, weight, bias))
    for i, j in itertools.product(*map(range, y.shape[1:3])):
        top, left = i * layer.stride, j * layer.stride
        patch = padded[:, top : top + k, left : left + k]
        sums = patch.reshape(len(x), -1) @ weight + bias
        slope = sums > 0 if layer.relu else 1
        y[:, i, j], delta = sums * slope, for_y[:, i, j] * slope
        for_x[:, top : top + k, left : left + k] += (delta @ weight.T).reshape(patch.shape)
        for_weight += patch.reshape(len(x), -1).T @ delta
        for_bias += delta.sum(0)
    return y, for_x[:, pad : pad + x.shape[1], pad : pad + x.shape[2]], for_weight, for_bias


def with_gradients(layer, *arguments):
    y, backward = jax.vjp(lambda *given: convolution.apply(layer, *given), *arguments)
    for_y = np.random.default_rng(1).normal(size=y.shape).astype(np.float32)
    return for_y, (y, *backward(for_y))


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_equal_plain_loops(case):
    layer, arguments = CASES[case][2], drawn(*CASES[case])
    for_y, found = with_gradients(layer, *arguments)
    for ours, expected in zip(found, by_loops(layer, *arguments, for_y), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


def test_threads_change_no_bit():
    layer, arguments = (
        CASES["Atari's first"][2],
        drawn((20, 84, 84, 4), *CASES["Atari's first"][1:]),
    )
    results = []
    for threads in (1, 3):
        library.library().trimtab_set_threads(threads)
        results.append(jax.block_until_ready(with_gradients(layer, *arguments)[1]))
    library.use_cores()
    jax.tree.map(np.testing.assert_array_equal, *results)


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_and_in_lanes_is_the_same(wanted):
    shape, filters, layer = CASES["padded, with a rest"]
    x, weight, bias = drawn(shape, filters, layer)
    for_y, whole = with_gradients(layer, x, weight, bias)
    slope = jax.grad(lambda x, w: (convolution.apply(layer, x, w, bias) * for_y).sum(), wanted)
    lanes = jax.vmap(slope, (0, None))(np.stack([2 * x, x]), weight)
    np.testing.assert_array_equal(lanes[1], whole[1 + wanted])


def test_a_weight_of_the_wrong_shape_is_refused():
    x, weight, bias = drawn(*CASES["padded, with a rest"])
    with pytest.raises(Exception, match=r"a weight has shape \[26, 33\]; it must be \[27, 33\]"):
        convolution.apply(CASES["padded, with a rest"][2], x, weight[1:], bias)
