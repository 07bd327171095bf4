import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trimtab
from tests.helpers import assert_same, box, spaces_of, train
from tests.probes import Slider
from tests.test_replay import ENVS, GAMMA, Stream
from trimtab.replay import prioritized, ring, sum_tree
from trimtab.replay.samplers import Uniform
from trimtab.training.buffers import empty_replay

_changed, _find = jax.jit(sum_tree.changed), jax.jit(sum_tree.find)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([5, 256, 300]), st.integers(0, 2**32 - 1))
def test_the_tree_finds_what_a_running_sum_does_whatever_its_room(size, seed):
    rng = np.random.default_rng(seed)
    leaves = np.float32(rng.exponential(size=size) * (rng.random(size) < 0.5))
    tree, indices = sum_tree.build(leaves), rng.integers(size, size=8, dtype=np.int32)
    values = np.float32(rng.exponential(size=8))
    tree, leaves[indices] = _changed(tree, indices, values), 0
    np.maximum.at(leaves, indices, values)
    assert_same(tree, sum_tree.build(leaves))
    shares = np.float32([0, 1, *rng.random(200)])
    found, ends = np.array(_find(tree, shares)), np.cumsum(leaves, dtype=float)
    wanted = shares * ends[-1]
    assert (leaves[found] > 0).all()
    assert (np.abs(ends[found] - leaves[found] / 2 - wanted) <= leaves[found] / 2 + 1e-4).all()
    np.testing.assert_array_equal(_find(sum_tree.build(np.pad(leaves, (0, 5_000))), shares), found)


@pytest.mark.parametrize("chunks", [2, 12])
def test_held_transitions_are_drawn_and_weighed_by_their_priorities(chunks):
    """The buffer holds ten steps of each environment, so the longer stream wraps it."""
    spaces, stream = spaces_of(box(1, 1, 1)), Stream(0, 1)
    replay = empty_replay(spaces, ENVS, 10, 40, None, True)
    sampler = prioritized.Prioritized(Uniform(spaces, 40_000, 1, GAMMA), 0.5, 4.0, 0.4, 200)
    expected, peak = {}, 1.0
    for _ in range(chunks):
        block, before = stream.chunk(), np.array(replay.count)
        replay = prioritized.stored(spaces, ring.store(spaces, replay, block), block.valid)
        for env, count in enumerate(replay.count.tolist()):
            expected |= {(p, env): peak for p in range(before[env], count)}
            expected = {(p, e): x for (p, e), x in expected.items() if e != env or p >= count - 10}
        fed = list(expected)[::3]
        errors = stream.rng.uniform(0, 50, len(fed)).astype(np.float32)
        batch = ring.Batch(*[None] * 5, indices=np.int32(fed).T)
        replay = sampler.feedback(replay, batch, errors)
        expected |= dict(zip(fed, np.maximum(errors, 4) ** 0.5, strict=True))
        peak = max(peak, *expected.values())
    batch = jax.jit(sampler.sample)(replay, jax.random.key(0))
    drawn, first, counts = np.unique(batch.indices.T, return_index=True, return_counts=True, axis=0)
    assert set(map(tuple, drawn.tolist())) == set(expected)
    chances = np.array([expected[tuple(one)] for one in drawn.tolist()]) / sum(expected.values())
    np.testing.assert_allclose(counts / 40_000, chances, rtol=0.2)
    weights = (len(chances) * chances) ** -(0.4 + 0.6 * int(replay.count.sum()) / 200)
    np.testing.assert_allclose(batch.weights[first], weights / weights.max(), rtol=1e-4)
    rewards = [stream.history[env][position][2] for position, env in drawn]
    np.testing.assert_allclose(batch.rewards[first], rewards, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_it_works_beside_hindsight_and_demonstrations(tmp_path):
    trimtab.record(lambda _: 0.1, Slider, 3, out=tmp_path)
    run = functools.partial(train, "sac", Slider, 300, hindsight=True, demonstrations=tmp_path)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        assert_same(*(run(prioritized=on).policy._weights for on in (True, False)))
