import functools
from operator import itemgetter

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import trimtab
from tests.helpers import assert_close, box, spaces_of
from trimtab.replay import ring
from trimtab.replay.samplers import Uniform
from trimtab.training import buffers
from trimtab.training.device import Direct
from trimtab.types import Transitions

GAMMA, ENVS, CHUNK = 0.9, 3, 4


@functools.cache
def functions(stack, n_step):
    spaces = spaces_of(box(1, 1, stack), pixels=True, frame_stack=stack)

    def gather(buffer, positions, envs):
        taken = ring.taken(buffer, positions, envs, n_step, 0)
        return ring.gather(spaces, buffer, positions, envs, taken, GAMMA)

    return spaces, jax.jit(functools.partial(ring.store, spaces)), jax.jit(gather)


class Stream:
    """Random transitions in which every frame is a new number, with a plain list of them."""

    def __init__(self, seed, stack, end_chance=0.3, valid_chance=0.8):
        self.rng, self.stack, self.chances = (
            np.random.default_rng(seed),
            stack,
            (end_chance, valid_chance),
        )
        self.frames = iter(range(1, 10**6))
        self.current = [[next(self.frames)] * stack for _ in range(ENVS)]
        self.history = [[] for _ in range(ENVS)]

    def step(self, env):
        ended, valid = self.rng.random(2) < self.chances
        seen, following = self.current[env], [*self.current[env][1:], next(self.frames)]
        row = (
            seen,
            self.rng.random(),
            self.rng.random(),
            following,
            ended and self.rng.random() < 0.5,
            ended,
            valid,
        )
        if valid:
            self.history[env].append(row)
            self.current[env] = [next(self.frames)] * self.stack if ended else following
        return row

    def chunk(self):
        rows = [self.step(env) for _ in range(CHUNK) for env in range(ENVS)]
        seen, actions, rewards, following, *flags = (
            np.array(column) for column in zip(*rows, strict=True)
        )
        shape = (CHUNK, ENVS)
        return Transitions(
            {"observation": np.float32(seen).reshape(*shape, 1, 1, -1)},
            np.float32(actions).reshape(*shape, 1),
            np.float32(rewards).reshape(shape),
            {"observation": np.float32(following).reshape(*shape, 1, 1, -1)},
            *(flag.reshape(shape) for flag in flags),
        )

    def check(self, gather, buffer, capacity, n_step):
        held = [(e, t) for e, rows in enumerate(self.history) for t in range(len(rows))[-capacity:]]
        envs, positions = np.resize(np.array(held), (ENVS * capacity, 2)).T
        batch = jax.device_get(gather(buffer, positions, envs))
        for i, (env, start) in enumerate(held):
            total, discount = 0.0, 1.0
            for row in self.history[env][start : start + n_step]:
                _, _, reward, following, terminated, ended, _ = row
                total, discount = total + discount * reward, discount * GAMMA
                if ended:
                    break
            seen, action, *_ = self.history[env][start]
            assert batch.observations["observation"][i].ravel().tolist() == seen
            assert batch.next_observations["observation"][i].ravel().tolist() == following
            found = batch.actions[i, 0], batch.rewards[i], batch.discounts[i]
            assert found == pytest.approx((action, total, discount * (not terminated)), abs=1e-5)


@pytest.mark.parametrize(("stack", "n_step"), [(1, 1), (1, 3), (3, 1), (3, 4)])
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6), chunks=st.integers(1, 9), end_chance=st.sampled_from([0, 0.3, 1])
)
def test_every_held_transition_equals_a_plain_loop(stack, n_step, seed, chunks, end_chance):
    spaces, store, gather = functions(stack, n_step)
    stream, buffer = Stream(seed, stack, end_chance), ring.init(spaces, ENVS, 7, 12)
    for _ in range(chunks):
        buffer = store(buffer, stream.chunk())
    stream.check(gather, buffer, 7, n_step)


def test_old_transitions_take_one_step():
    spaces, store, gather = functions(1, 3)
    stream = Stream(0, 1, end_chance=0, valid_chance=1)
    buffer = store(store(ring.init(spaces, ENVS, 9, 12), stream.chunk()), stream.chunk())
    where = np.arange(8), np.ones(8, int)
    batch = ring.gather(spaces, buffer, *where, ring.taken(buffer, *where, 3, 5 * ENVS), GAMMA)
    np.testing.assert_allclose(batch.discounts, GAMMA ** np.array([1, 1, 1, 3, 3, 3, 2, 1]), 1e-6)
    single, triple = functions(1, 1)[2](buffer, *where), gather(buffer, *where)
    assert_close(batch[:5], jax.tree.map(lambda a, b: np.r_[a[:3], b[3:]], single[:5], triple[:5]))


def test_cutting_an_episode_keeps_its_last_observation():
    spaces, store, gather = functions(3, 4)
    stream = Stream(0, 3, end_chance=0, valid_chance=1)
    buffer = store(ring.init(spaces, ENVS, 7, 12), stream.chunk())
    buffer = ring.cut_episodes(buffer, np.array([True, False, False]))
    stream.history[0][-1] = (*stream.history[0][-1][:5], True, True)
    stream.current[0] = [-1] * 3
    stream.check(gather, store(buffer, stream.chunk()), 7, 4)


def test_growing_loses_nothing(monkeypatch):
    monkeypatch.setattr(buffers, "FINALS_BYTES", 0)
    monkeypatch.setattr(buffers, "SPARE_BYTES", 0)
    spaces, store, gather = functions(1, 3)
    config = trimtab.preset("td3").replace(num_envs=ENVS, buffer_size=ENVS * 100 - 1)
    stream, device = Stream(0, 1, end_chance=0.9), Direct()
    buffer = buffers.ReplayBuffer(config, spaces, steps=ENVS * 90)
    device.change_buffer(lambda _: buffer.empty())
    for _ in range(45):
        new = stream.chunk()
        buffer.make_room(device, [jax.tree.map(itemgetter(t), new) for t in range(CHUNK)])
        device.change_buffer(functools.partial(store, new=new))
    with device.buffer() as replay:
        assert len(replay.finals["observation"]) > 80
        stream.check(gather, replay, 100, 3)


@pytest.mark.parametrize("chunks", [1, 6])
def test_sampling_is_uniform_over_what_is_held(chunks):
    spaces, store, _ = functions(1, 1)
    stream, buffer = Stream(1, 1, valid_chance=0.6), ring.init(spaces, ENVS, 7, 12)
    for _ in range(chunks):
        buffer = store(buffer, stream.chunk())
    batch = jax.jit(Uniform(spaces, 10_000, 1, GAMMA).sample)(buffer, jax.random.key(0))
    seen, counts = np.unique(batch.observations["observation"], return_counts=True)
    assert set(seen) == {row[0][0] for rows in stream.history for row in rows[-7:]}
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(("frame_stack", "most"), [(1, 4e9), (3, 1.4e9)])
def test_each_frame_is_kept_once(frame_stack, most, monkeypatch):
    """100,000 steps of 64×64×9, as three new frames a step or as one."""
    spaces = spaces_of(
        box(64, 64, 9, low=0, high=255, dtype=np.uint8), pixels=True, frame_stack=frame_stack
    )
    monkeypatch.setattr(trimtab.backend, "device_memory", lambda: 10**12)
    buffer = buffers.ReplayBuffer(trimtab.preset("ddpg-pixels"), spaces, 100_000)
    assert 0.8 * most < buffer.footprint() < most
