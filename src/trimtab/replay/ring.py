"""The replay buffer, as pure functions over arrays on the device.

Each environment has a column in two rings. `steps` holds its transitions in time order, so a
transition's next observation is the following row's. An episode's last transition has no such
row: its next observation is in `finals`, at the episode's number. Of stacked frames, only the
newest is kept.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trimtab.spaces import Part, Spaces
from trimtab.types import Array, Observations, Transitions


class Steps(NamedTuple):
    """Every array starts with the axes [rows, E]."""

    observations: Observations
    actions: Array
    rewards: Array
    terminated: Array
    episodes: Array  # The episode's number. A row is an episode's last if the next one's differs.


class Replay(NamedTuple):
    steps: Steps
    finals: Observations  # [slots, E, ...]
    count: Array  # [E] transitions ever stored.
    episode: Array  # [E] episodes ever ended.


class Batch(NamedTuple):
    observations: Observations
    actions: Array  # [B, A]
    rewards: Array  # [B] Σ γʲ rⱼ over the k steps taken.
    discounts: Array  # [B] γᵏ (1 − terminated)
    next_observations: Observations
    indices: Array = None  # [2, B] Each transition's position and environment.
    weights: Array = None  # [B] Of each transition's loss. None weighs all alike.


def spare_rows(spaces: Spaces) -> int:
    """Rows beyond the capacity: the newest observation, and the oldest one's earlier frames."""
    return max(part.stack for part in spaces.parts)


def _newest(part: Part, values: Array) -> Array:
    return values[..., -(part.shape[-1] // part.stack) :] if part.stack > 1 else values


def init(spaces: Spaces, num_envs: int, capacity: int, slots: int) -> Replay:
    """Room for `capacity` transitions and `slots` final observations per environment."""

    def observations(rows: int) -> Observations:
        return {
            p.name: _newest(p, jnp.zeros((rows, num_envs, *p.shape), p.dtype)) for p in spaces.parts
        }

    shape = (capacity + spare_rows(spaces), num_envs)
    steps = Steps(
        observations(shape[0]),
        actions=jnp.zeros((*shape, spaces.action.size), jnp.float32),
        rewards=jnp.zeros(shape, jnp.float32),
        terminated=jnp.zeros(shape, bool),
        episodes=jnp.zeros(shape, jnp.int32),
    )
    zeros = jnp.zeros(num_envs, jnp.int32)
    return Replay(steps, observations(slots), zeros, zeros)


def _put(ring: Array, positions: Array, mask: Array, values: Array) -> Array:
    """Write values [T, E, ...] at positions [T, E] wherever the mask is set."""
    rows = jnp.where(mask, positions % len(ring), len(ring))
    return ring.at[rows, jnp.arange(ring.shape[1])[None]].set(values, mode="drop")


def _get(ring: Array, positions: Array, envs: Array) -> Array:
    return ring.at[positions % len(ring), envs].get(mode="promise_in_bounds")


def store(spaces: Spaces, replay: Replay, new: Transitions) -> Replay:
    valid, ended = new.valid, new.ended & new.valid
    positions = replay.count[None] + jnp.cumsum(valid, axis=0, dtype=jnp.int32) - valid
    episodes = replay.episode[None] + jnp.cumsum(ended, axis=0, dtype=jnp.int32) - ended
    steps = replay.steps
    observations, finals = {}, {}
    for part in spaces.parts:
        name = part.name
        current = _newest(part, new.observations[name])
        following = _newest(part, new.next_observations[name])
        ring = _put(steps.observations[name], positions + 1, valid & ~ended, following)
        observations[name] = _put(ring, positions, valid, current)
        finals[name] = _put(replay.finals[name], episodes, ended, following)
    numbers = _put(steps.episodes, positions, valid, episodes)
    steps = Steps(
        observations,
        actions=_put(steps.actions, positions, valid, new.actions),
        rewards=_put(steps.rewards, positions, valid, new.rewards),
        terminated=_put(steps.terminated, positions, valid, new.terminated),
        episodes=_put(numbers, positions + 1, valid, episodes + ended),
    )
    count = replay.count + valid.sum(0, dtype=jnp.int32)
    return Replay(steps, finals, count, replay.episode + ended.sum(0, dtype=jnp.int32))


def cut_episodes(replay: Replay, cut: Array) -> Replay:
    """End the open episodes of the environments `cut` [E], as a time limit would have."""
    envs, count, episode, steps = jnp.arange(len(cut)), replay.count, replay.episode, replay.steps
    cut &= (count > 0) & (_get(steps.episodes, count - 1, envs) == episode)
    finals = {
        name: _put(
            ring, episode[None], cut[None], _get(steps.observations[name], count, envs)[None]
        )
        for name, ring in replay.finals.items()
    }
    episodes = _put(steps.episodes, count[None], cut[None], episode[None] + 1)
    return Replay(steps._replace(episodes=episodes), finals, count, episode + cut)


def sizes(spaces: Spaces, replay: Replay) -> Array:
    """Transitions held for each environment [E]."""
    return jnp.minimum(replay.count, len(replay.steps.rewards) - spare_rows(spaces))


def newest_rewards(replay: Replay) -> Array:
    """[E]"""
    return _get(replay.steps.rewards, replay.count - 1, jnp.arange(len(replay.count)))


def slots_in_use(spaces: Spaces, replay: Replay) -> Array:
    """The final observations that each environment's held transitions need [E]."""
    oldest = replay.count - sizes(spaces, replay)
    return replay.episode - _get(replay.steps.episodes, oldest, jnp.arange(len(oldest)))


def gather(
    spaces: Spaces,
    replay: Replay,
    positions: Array,
    envs: Array,
    n_step: int,
    gamma: Array,
    n_step_age: int = 0,
) -> Batch:
    """The n-step transitions that start at positions [B] of the environments [B].

    Those that are more than `n_step_age` steps old, if that is not 0, take a single step.
    """
    steps = replay.steps
    episode = _get(steps.episodes, positions, envs)

    def in_episode(others: Array) -> Array:
        return _get(steps.episodes, others, envs[:, None]) == episode[:, None]

    ahead = positions[:, None] + jnp.arange(n_step)[None]
    end = replay.count[envs]
    if n_step_age:
        end = jnp.where(end - positions > n_step_age // len(replay.count), positions + 1, end)
    taken = in_episode(ahead) & (ahead < end[:, None])
    powers = jnp.float32(gamma) ** jnp.arange(n_step + 1, dtype=jnp.float32)
    rewards = jnp.where(
        taken, powers[None, :-1] * _get(steps.rewards, ahead, envs[:, None]), 0
    ).sum(1)
    length = taken.sum(1)
    last = positions + length - 1
    discounts = jnp.where(_get(steps.terminated, last, envs), 0, powers[length])
    ended = _get(steps.episodes, last + 1, envs) != episode

    def frames(part: Part, newest: Array, number: int) -> list[Array]:
        """Oldest first. Before an episode's start its first frame repeats, as when acting."""
        behind = newest[:, None] - jnp.arange(1, part.stack)[None]
        age = (in_episode(behind) & (behind >= 0)).sum(1)
        ring = steps.observations[part.name]
        return [_get(ring, newest - jnp.minimum(j, age), envs) for j in reversed(range(number))]

    observations, next_observations = {}, {}
    for part in spaces.parts:
        ring = steps.observations[part.name]
        following = jnp.where(
            ended.reshape(-1, *(1,) * len(part.shape)),
            _get(replay.finals[part.name], episode, envs),
            _get(ring, last + 1, envs),
        )
        if part.stack == 1:
            observations[part.name] = _get(ring, positions, envs)
            next_observations[part.name] = following
        else:
            observations[part.name] = jnp.concatenate(frames(part, positions, part.stack), axis=-1)
            earlier = frames(part, last, part.stack - 1)
            next_observations[part.name] = jnp.concatenate([*earlier, following], axis=-1)
    actions, indices = _get(steps.actions, positions, envs), jnp.stack([positions, envs])
    return Batch(observations, actions, rewards, discounts, next_observations, indices)


def lengths(replay: Replay) -> tuple[int, int]:
    """The rows of `steps`, and the slots of `finals`."""
    return replay.steps.rewards.shape[0], next(iter(replay.finals.values())).shape[0]


def grown(replay: Replay, rows: int, slots: int) -> Replay:
    """With rings of at least these lengths. `steps` can grow only until it first wraps."""
    old_rows, old_slots = lengths(replay)
    steps, finals, newest = replay.steps, replay.finals, replay.episode[None]
    if rows > old_rows:
        more = [(0, rows - old_rows)]
        steps = jax.tree.map(lambda x: jnp.pad(x, more + [(0, 0)] * (x.ndim - 1)), steps)
    if slots > old_slots:
        episodes = newest - 1 - jnp.arange(old_slots)[:, None]
        envs = jnp.arange(len(replay.episode))[None]
        finals = {
            name: _put(
                jnp.zeros((slots, *ring.shape[1:]), ring.dtype),
                episodes,
                episodes >= 0,
                _get(ring, episodes, envs),
            )
            for name, ring in finals.items()
        }
    return replay._replace(steps=steps, finals=finals)
