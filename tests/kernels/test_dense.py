import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.kernels.forcing import NEVER, SETS, SKIPPING, forced
from trimtab.kernels import calls, dense
from trimtab.kernels.dense import Layer, Stack

EPSILON = 1e-5
RELU, TANH, PLAIN = Layer(False, "relu"), Layer(False, "tanh"), Layer()


class Case(NamedTuple):
    stack: Stack
    x: np.ndarray
    params: list
    gradient: np.ndarray


def make(rows, widths, layers, density=0.5, precision="float32", seed=0):
    """`density` is about the share of non-zeros in x, in the gradient and after each ReLU."""
    rng = np.random.default_rng(seed)

    def sparse(*shape):
        return np.where(rng.random(shape) < density, rng.normal(size=shape), 0)

    params = []
    for layer, (inputs, width) in zip(layers, itertools.pairwise(widths), strict=True):
        shift = 2 * density - 1
        params.append([rng.normal(0, inputs**-0.5, (inputs, width)), rng.normal(shift, 0.2, width)])
        if layer.layer_norm:
            params[-1] += [rng.uniform(0.5, 1.5, width), rng.normal(shift, 0.2, width)]
    arrays = sparse(rows, widths[0]), params, sparse(rows, widths[-1])
    stack = Stack(tuple(layers), precision, EPSILON)
    return Case(stack, *jax.tree.map(lambda array: array.astype(np.float32), arrays))


def drawn(seed):
    rng = np.random.default_rng(seed)
    sizes = [1, 3, 7, 8, 16, 17, 37, 64, 97, 130, 250, 270]
    layers = [
        Layer(bool(rng.random() < 0.3), rng.choice([None, "relu", "relu", "tanh"]))
        for _ in range(rng.integers(1, 4))
    ]
    widths = [int(rng.choice(sizes[2:] if one.layer_norm else sizes)) for one in (PLAIN, *layers)]
    return make(rng.choice(sizes), widths, layers, rng.choice([0.05, 0.3, 0.6, 1]), seed=seed)


CASES = {
    "the TD3 paper's critic": make(100, (23, 400, 300, 1), (RELU, RELU, PLAIN)),
    "Humanoid's actor, acting": make(1, (348, 256, 256, 17), (RELU, RELU, PLAIN)),
    "PPO's": make(7, (11, 37, 37, 3), (TANH, TANH, PLAIN), density=1),
    "layer norm": make(256, (23, 128, 128, 1), (Layer(True, "relu"),) * 2 + (PLAIN,), 0.2),
    "a critic that is mostly active": make(70, (9, 130, 150, 1), (RELU, RELU, PLAIN), 0.6),
    "one such layer": make(600, (20, 37, 1), (RELU, PLAIN), 0.55),
    "a long batch": make(1100, (5, 70, 2), (RELU, TANH)),
    **{f"drawn {seed}": drawn(seed) for seed in range(30)},
}


def apply(stack, x, params):
    """With x in two parts, where it has the columns for that."""
    parts = jnp.split(x, [x.shape[1] - 3] * (x.shape[1] > 3), axis=1)
    return dense.apply(stack, [dense.Operands(parts, params)])[0]


@functools.partial(jax.jit, static_argnums=0)
def _pulled_back(stack, x, params, gradient):
    y, pull_back = jax.vjp(functools.partial(apply, stack), x, params)
    return y, *pull_back(gradient)


def native(case):
    """The outputs, and the gradients for x and for each of the params."""
    return [np.asarray(array) for array in jax.tree.leaves(_pulled_back(*case))]


def in_numpy(case):
    def product(a, b):
        if case.stack.precision == "bfloat16":
            a, b = (np.float32(one).astype(jnp.bfloat16).astype(float) for one in (a, b))
        return np.einsum("ij,jk", a, b)

    x, params, g = jax.tree.map(lambda array: array.astype(float), case[1:])
    kept, gradients = [], []
    for layer, (weight, bias, *norm) in zip(case.stack.layers, params, strict=True):
        z = product(x, weight) + bias
        deviation = np.sqrt(z.var(1, keepdims=True) + EPSILON)
        standard = (z - z.mean(1, keepdims=True)) / deviation
        z = standard * norm[0] + norm[1] if norm else z
        y, slope = {
            None: (z, 1),
            "relu": (np.maximum(z, 0), z > 0),
            "tanh": (np.tanh(z), 1 - np.tanh(z) ** 2),
        }[layer.activation]
        kept.append((x, standard, deviation, slope))
        x = y
    for (weight, _, *norm), (x, standard, deviation, slope) in zip(
        params[::-1], kept[::-1], strict=True
    ):
        g = g * slope
        if norm:
            gradients += [g.sum(0), (g * standard).sum(0)]
            g = g * norm[0]
            along = standard * (g * standard).mean(1, keepdims=True)
            g = (g - g.mean(1, keepdims=True) - along) / deviation
        gradients += [g.sum(0), product(x.T, g)]
        g = product(g, weight.T)
    return [y, g, *gradients[::-1]]


def assert_near(ours, expected, tolerance):
    for one, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * (1 + np.abs(other).max()))


@pytest.mark.parametrize("name", CASES)
def test_every_path_gives_the_same_bits_and_they_are_numpys(name):
    case = CASES[name]
    with forced(SETS[0], NEVER, threads=1):
        first = native(case)
    assert_near(first, in_numpy(case), 1e-5)
    np.testing.assert_array_equal(jax.jit(apply, static_argnums=0)(*case[:3]), first[0])
    for path in itertools.product(SETS, SKIPPING, (1, 2, 5)):
        with forced(*path):
            assert [one.tobytes() for one in native(case)] == [one.tobytes() for one in first], path


@pytest.mark.parametrize("rows", [32, 256, 1024])
def test_units_that_are_never_active_together_have_a_gradient_of_exactly_zero(rows):
    """Adam would turn the least remainder into a full step."""
    case = make(rows, (2, 100, 100, 1), (RELU, RELU, PLAIN), density=1)
    case.params[0][1][:] = np.linspace(-2, 1, 100)
    case.params[1][0][:] *= 3
    case.gradient[:] = np.abs(case.gradient)
    ours, expected = native(case)[4], in_numpy(case)[4]
    assert 100 < (expected == 0).sum() < 9_000 and not ours[expected == 0].any()
    assert_near([ours], [expected], 1e-5)


@pytest.mark.parametrize("shape", [(33, 71, 130), (1, 1, 1), (8, 300, 1), (256, 256, 256)])
def test_bfloat16_rounds_the_inputs_of_each_product(shape):
    case = make(shape[0], shape[1:], (PLAIN,), density=0.7, precision="bfloat16")
    expected = in_numpy(case)
    for path in itertools.product(SETS, SKIPPING, (1, 2)):
        with forced(*path):
            assert_near(native(case), expected, 1e-5)


def test_tanh_is_right_to_a_few_bits_from_tiny_to_huge():
    x = np.float32([0, *np.geomspace(1e-30, 1e30, 3001), *np.linspace(0, 12, 3001), np.inf])
    x, unit = np.concatenate([x, -x])[:, None], [[np.ones((1, 1), "f"), np.zeros(1, "f")]]
    for instructions in SETS:
        with forced(instructions):
            y = apply(Stack((TANH,), "float32", EPSILON), x, unit)
            np.testing.assert_allclose(y, np.tanh(x.astype(float)), rtol=4e-7)


def test_each_lane_of_vmap_equals_a_call_of_its_own():
    layers = (Layer(True, "relu"), TANH, PLAIN)
    cases = [make(64, (9, 80, 70, 2), layers, seed=seed) for seed in range(3)]
    stack, shared = cases[0].stack, cases[0].x
    _, params, gradients = jax.tree.map(lambda *lanes: np.stack(lanes), *(c[1:] for c in cases))
    mapped = jax.jit(jax.vmap(functools.partial(_pulled_back, stack), (None, 0, 0)))
    for threads in (1, 2, 5):
        with forced(threads=threads):
            lanes = jax.device_get(jax.tree.leaves(mapped(shared, params, gradients)))
        for i, case in enumerate(cases):
            for lane, alone in zip(lanes, native(case._replace(x=shared)), strict=True):
                np.testing.assert_array_equal(lane[i], alone)


def test_networks_in_one_call_equal_calls_of_their_own():
    cases = [make(64, (9, 80, 70, 1), (RELU, RELU, PLAIN), seed=seed) for seed in range(3)]

    @jax.jit
    def together(networks):
        def without_the_second(networks):
            return dense.apply(cases[0].stack, networks)[::2]

        outputs, pull_back = jax.vjp(without_the_second, networks)
        return outputs, *pull_back([case.gradient for case in cases[::2]])

    for threads in (1, 2, 5):
        with forced(threads=threads):
            networks = [dense.Operands([case.x], case.params) for case in cases]
            outputs, gradients = jax.device_get(together(networks))
        assert not any(array.any() for array in jax.tree.leaves(gradients[1]))
        for case, *ours in zip(cases[::2], outputs, gradients[::2], strict=True):
            for one, alone in zip(jax.tree.leaves(ours), native(case), strict=True):
                np.testing.assert_array_equal(one, alone)


@pytest.mark.parametrize(("argument", "results"), [(0, slice(1, 2)), (1, slice(2, None))])
def test_only_the_gradients_that_are_asked_for_are_computed(argument, results):
    case = CASES["PPO's"]
    slope = jax.grad(lambda *given: (apply(case.stack, *given) * case.gradient).sum(), argument)
    expected = native(case)[results]
    for one, other in zip(jax.tree.leaves(slope(case.x, case.params)), expected, strict=True):
        np.testing.assert_array_equal(one, other)
    *_, last = (e for e in jax.make_jaxpr(slope)(case.x, case.params).eqns if "trimtab" in str(e))
    assert len(last.outvars) == len(expected) + (argument == 0)  # x has two parts.


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["x", "weight", "gradient"])
def test_a_zero_does_not_hide_what_is_not_finite(where, value, precision):
    case = make(40, (90, 70), (PLAIN,), density=0.1, precision=precision)
    case.x[:, 81] = case.gradient[:, 66] = 0  # All that the weight meets.
    array, place = {
        "x": (case.x, (39, 3)),
        "weight": (case.params[0][0], (81, 66)),
        "gradient": (case.gradient, (39, 3)),
    }[where]
    array[place] = value
    with np.errstate(invalid="ignore"):
        expected = [np.isfinite(one) for one in in_numpy(case)]
    assert not all(one.all() for one in expected)
    for path in itertools.product(SETS, SKIPPING):
        with forced(*path):
            for ours, finite in zip(native(case), expected, strict=True):
                np.testing.assert_array_equal(np.isfinite(ours), finite)


@pytest.mark.parametrize("layer", [RELU, TANH, Layer(True, "relu")])
def test_activations_pass_nan_on(layer):
    case = make(3, (4, 9), (layer,))
    case.x[1, 2] = np.nan
    assert np.isnan(native(case)[0]).tolist() == [[row == 1] * 9 for row in range(3)]


def test_an_empty_batch_has_empty_outputs():
    case = CASES["PPO's"]
    assert apply(case.stack, case.x[:0], case.params).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, r: ([a[0][:, :3], *a[1:]], r), r"a weight has shape \[4, 5\].*\[3, 5\]"),
        (lambda a, r: ([*a[:2], a[2][:4]], r), r"a bias has shape \[4\]; it must be \[5\]"),
        (lambda a, r: (a, [(2, 4)]), r"outputs has shape \[2, 4\]; it must be \[2, 5\]"),
        (lambda a, r: ([a[0][None], *a[1:]], r), r"must start with \[1\]"),
        (lambda a, r: ([a[0][0], *a[1:]], r), "too few axes"),
        (lambda a, r: (a[:2], r), "a bias is missing"),
        (lambda a, r: (a, r * 2), "too many arrays"),
        (lambda a, r: ([a[0].astype(np.float16), *a[1:]], r), "must be float32"),
    ],
)
def test_a_wrong_shape_or_type_is_an_error(change, message):
    case = make(2, (4, 5), (RELU,))
    arguments, results = change([case.x, *case.params[0]], [(2, 5)])
    attributes = dense._attributes(case.stack) | dict(parts=np.uint32(1), all_values=True)
    expected = [np.empty(shape, np.float32) for shape in results]
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(calls.call("forward", arguments, expected, **attributes))
