"""The replay buffer, as pure functions over arrays on the device.

Each environment has a column in two rings. `steps` holds its transitions in time order, so a
transition's next observation is the following row's. An episode's last transition has no such
row: its next observation is in `finals`, at the episode's number. Of stacked frames, only the
newest is kept.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trimtab.replay import sum_tree
from trimtab.spaces import Part, Spaces
from trimtab.types import Array, Observations, Transitions


class Steps(NamedTuple):
    """Every array starts with the axes [rows, E]."""

    observations: Observations
    actions: Array
    rewards: Array
    terminated: Array
    episodes: Array  # The episode's number. A row is an episode's last if the next one's differs.


class Priorities(NamedTuple):
    tree: sum_tree.Tree  # A leaf for each entry of `steps`, in row-major order; 0 if unused.
    peak: Array  # The highest so far.


class Replay(NamedTuple):
    steps: Steps
    finals: Observations  # [slots, E, ...]
    count: Array  # [E] transitions ever stored.
    episode: Array  # [E] episodes ever ended.
    goals: Any = None  # With hindsight, its `Goals`.
    shown: "Replay | None" = None  # The demonstrations, in one column that never wraps.
    priorities: Priorities | None = None


class Batch(NamedTuple):
    observations: Observations
    actions: Array  # [B, A]
    rewards: Array  # [B] Σ γʲ rⱼ over the k steps taken.
    discounts: Array  # [B] γᵏ (1 − terminated)
    next_observations: Observations
    indices: Array = None  # [2, B] Each transition's position and environment.
    weights: Array = None  # [B] Of each transition's loss. None weighs all alike.


def spare_rows(spaces: Spaces) -> int:
    """The extra rows needed for the newest observation and the oldest one's earlier frames."""
    return max(part.stack for part in spaces.parts)


def _newest(part: Part, values: Array) -> Array:
    if part.stack == 1:
        return values
    size = part.shape[part.step_axis]
    axis = values.ndim + part.step_axis
    return jax.lax.slice_in_dim(values, size - size // part.stack, size, axis=axis)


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
    episode = replay.episode + ended.sum(0, dtype=jnp.int32)
    return replay._replace(steps=steps, finals=finals, count=count, episode=episode)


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
    steps = steps._replace(episodes=episodes)
    return replay._replace(steps=steps, finals=finals, episode=episode + cut)


def sizes(spaces: Spaces, replay: Replay) -> Array:
    """Transitions held for each environment [E]."""
    return jnp.minimum(replay.count, len(replay.steps.rewards) - spare_rows(spaces))


def newest_rewards(replay: Replay) -> Array:
    """Each environment's latest reward [E]."""
    return _get(replay.steps.rewards, replay.count - 1, jnp.arange(len(replay.count)))


def slots_in_use(spaces: Spaces, replay: Replay) -> Array:
    """How many final observations each environment's stored transitions need [E]."""
    oldest = replay.count - sizes(spaces, replay)
    return replay.episode - _get(replay.steps.episodes, oldest, jnp.arange(len(oldest)))


def _in_episode(replay: Replay, positions: Array, envs: Array, others: Array) -> Array:
    """Whether the rows `others` [B, N] belong to the episodes of the positions [B]."""
    numbers = replay.steps.episodes
    return _get(numbers, others, envs[:, None]) == _get(numbers, positions, envs)[:, None]


def taken(replay: Replay, positions: Array, envs: Array, n_step: int, n_step_age: int) -> Array:
    """A mask [B, n] of the steps in each n-step transition from `positions` in `envs`, both [B].

    If `n_step_age` is not 0, a transition that is older than that many steps has a single step.
    """
    ahead, end = positions[:, None] + jnp.arange(n_step)[None], replay.count[envs]
    if n_step_age:
        end = jnp.where(end - positions > n_step_age // len(replay.count), positions + 1, end)
    return _in_episode(replay, positions, envs, ahead) & (ahead < end[:, None])


def discounted(
    rewards: Array, taken: Array, terminated: Array, gamma: Array
) -> tuple[Array, Array]:
    """Σ γʲ rⱼ over the steps taken of rewards [B, n], and γᵏ (1 − terminated)."""
    powers = jnp.float32(gamma) ** jnp.arange(taken.shape[1] + 1, dtype=jnp.float32)
    total = jnp.where(taken, powers[None, :-1] * rewards, 0).sum(1)
    return total, jnp.where(terminated, 0, powers[taken.sum(1)])


def following(replay: Replay, name: str, positions: Array, envs: Array) -> Array:
    """The part `name` of the observation after each of these steps [B], as it is stored."""
    steps = replay.steps
    episode = _get(steps.episodes, positions, envs)
    ended = _get(steps.episodes, positions + 1, envs) != episode
    final = _get(replay.finals[name], episode, envs)
    ended = ended.reshape(-1, *(1,) * (final.ndim - 1))
    return jnp.where(ended, final, _get(steps.observations[name], positions + 1, envs))


def gather(
    spaces: Spaces, replay: Replay, positions: Array, envs: Array, taken: Array, gamma: Array
) -> Batch:
    """The transitions that start at `positions` [B] in `envs` [B] and span the steps `taken`."""
    steps = replay.steps
    ahead, last = (
        positions[:, None] + jnp.arange(taken.shape[1])[None],
        positions + taken.sum(1) - 1,
    )
    rewards, discounts = discounted(
        _get(steps.rewards, ahead, envs[:, None]), taken, _get(steps.terminated, last, envs), gamma
    )

    def frames(part: Part, newest: Array, number: int) -> list[Array]:
        """Oldest first. Before an episode's start its first frame repeats, as when acting."""
        behind = newest[:, None] - jnp.arange(1, part.stack)[None]
        age = (_in_episode(replay, positions, envs, behind) & (behind >= 0)).sum(1)
        ring = steps.observations[part.name]
        return [_get(ring, newest - jnp.minimum(j, age), envs) for j in reversed(range(number))]

    observations, next_observations = {}, {}
    for part in spaces.parts:
        newest = following(replay, part.name, last, envs)
        if part.stack == 1:
            observations[part.name] = _get(steps.observations[part.name], positions, envs)
            next_observations[part.name] = newest
        else:
            observations[part.name] = jnp.concatenate(
                frames(part, positions, part.stack), part.step_axis
            )
            earlier = frames(part, last, part.stack - 1)
            next_observations[part.name] = jnp.concatenate([*earlier, newest], part.step_axis)
    actions, indices = _get(steps.actions, positions, envs), jnp.stack([positions, envs])
    return Batch(observations, actions, rewards, discounts, next_observations, indices)


def lengths(replay: Replay) -> tuple[int, int]:
    """The rows of `steps`, and the slots of `finals`."""
    return replay.steps.rewards.shape[0], next(iter(replay.finals.values())).shape[0]


def grown(replay: Replay, rows: int, slots: int) -> Replay:
    """Grow the rings to at least these lengths. `steps` can grow only until it first wraps."""
    old_rows, old_slots = lengths(replay)
    steps, finals, goals, newest = replay.steps, replay.finals, replay.goals, replay.episode[None]
    if rows > old_rows:
        more = [(0, rows - old_rows)]
        rings = steps, goals and goals.table
        steps, table = jax.tree.map(lambda x: jnp.pad(x, more + [(0, 0)] * (x.ndim - 1)), rings)
        goals = goals and goals._replace(table=table)
        if old := replay.priorities:
            leaves = old.tree[0][: replay.steps.rewards.size]
            tree = sum_tree.build(jnp.pad(leaves, (0, steps.rewards.size - len(leaves))))
            replay = replay._replace(priorities=old._replace(tree=tree))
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
    return replay._replace(steps=steps, finals=finals, goals=goals)
