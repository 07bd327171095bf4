import itertools

import jax
import numpy as np
from scipy import stats

from trimtab import backend
from trimtab.seeding import Stream


def test_keys_of_neighbouring_seeds_streams_counters_and_children_are_unrelated():
    @jax.jit
    def draws(seed, counter):
        keys = [backend.key(seed, stream, counter) for stream in (Stream.ACTING, Stream.UPDATES)]
        keys += backend.split(keys[0], 2)
        return [jax.random.uniform(key, (10_000,)) for key in keys]

    rows = np.concatenate([draws(*pair) for pair in itertools.product(range(3), repeat=2)])
    correlations = np.corrcoef(rows)[np.triu_indices(len(rows), 1)]
    # Independent streams give correlations that are normal, with a spread of 1/√n.
    assert np.abs(correlations).max() < 0.045
    assert stats.kstest(100 * correlations, "norm").pvalue > 0.001


def test_solve_equals_numpy_and_leaves_no_call_that_xla_could_lose():
    rng = np.random.default_rng(0)
    root, columns = np.tril(rng.normal(size=(6, 6))) + 4 * np.eye(6), rng.normal(size=(6, 2))
    for matrix in (root, root @ root.T):
        found = backend.solve(np.float32(matrix), np.float32(columns))
        np.testing.assert_allclose(found, np.linalg.solve(matrix, columns), atol=1e-6)
    assert "custom_call" not in jax.jit(backend.solve).lower(root, columns).as_text()
