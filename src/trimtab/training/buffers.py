"""The host's side of an agent's buffer: how much to allocate, when to grow, and what to save."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.on_policy.objective import Rollout
from trimtab.config.common import Config
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.packing import byte_size
from trimtab.replay import hindsight, prioritized, ring
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Ring
from trimtab.spaces import Spaces
from trimtab.training.device import Device
from trimtab.types import Transitions

# Final observations start with room for episodes of this mean length, or with this many bytes if
# that is more. Growing later works too, but means compiling again.
EXPECTED_EPISODE = 20
FINALS_BYTES = 2**23
# Replay may be this much larger than a run needs, so that runs of any length share compiled code.
SPARE_BYTES = 2**29


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4, 5))
def empty_replay(
    spaces: Spaces,
    envs: int,
    capacity: int,
    slots: int,
    goals: tuple[int, int] | None = None,
    priorities: bool = False,
) -> ring.Replay:
    """With hindsight, `goals` is the pair (goals per step, n_step)."""
    replay = ring.init(spaces, envs, capacity, slots)
    if priorities:
        replay = prioritized.restored(replay, np.zeros(0, np.float32), 1.0)
    return replay._replace(goals=goals and hindsight.init(replay, *goals))


_slots_in_use = jax.jit(ring.slots_in_use, static_argnums=0)


class ReplayBuffer:
    """Sampling depends on what is stored, never on how much is allocated."""

    def __init__(self, config: OffPolicyConfig, spaces: Spaces, steps: float):
        self._spaces, self._envs = spaces, config.num_envs
        self._observation_bytes = sum(x.nbytes for x in spaces.zeros(self._envs).values())
        sampled = (config.hindsight_goals, config.n_step) if config.hindsight else None
        self._extras = sampled, config.prioritized
        self._shown, held = bool(config.demonstrations), 1 if config.offline else config.buffer_size
        # These sizes are in rows, of which each holds one step of every environment.
        self._limit = math.ceil(held / self._envs)
        self._needed = self._capacity = math.ceil(min(held, steps) / self._envs)
        if not spaces.has_images:
            goals = config.hindsight * config.hindsight_goals * (5 + 4 * config.n_step) * self._envs
            most = self._needed + SPARE_BYTES // (self._observation_bytes + goals)
            halves = (self._limit >> i for i in range(32))
            self._capacity = max([self._needed, *(rows for rows in halves if rows <= most)])
        wanted = max(self._capacity // EXPECTED_EPISODE, FINALS_BYTES // self._observation_bytes, 1)
        self._slots = min(self._capacity + 1, wanted)
        self._free_rows = self._free_slots = 0.0  # Lower bounds, for every environment's column.

        # A lower bound: the batch, the critics' saved activations, and one layer's gradient.
        activations = config.critics * sum(config.hidden) + max(config.hidden)
        each = 2 * self._observation_bytes // self._envs + 4 * activations
        self._update_bytes, what = config.batch_size * each, f"{config.batch_size:,} transitions"
        backend.check_memory(f"An update on {what}", self._update_bytes, "batch_size or hidden")

    def _bytes(self) -> int:
        sizes = self._envs, self._capacity, self._slots, *self._extras
        return byte_size(empty_replay.eval_shape(self._spaces, *sizes))

    def footprint(self) -> int:
        """A lower bound on the bytes that training needs."""
        return self._bytes() + self._update_bytes

    def _check_size(self) -> None:
        steps = self._capacity * self._envs
        backend.check_memory(f"Replay for {steps:,} steps", self._bytes(), "buffer_size")

    def empty(self) -> ring.Replay:
        self._check_size()
        self._free_rows, self._free_slots = self._needed, self._slots
        return empty_replay(self._spaces, self._envs, self._capacity, self._slots, *self._extras)

    def make_room(self, device: Device, steps: Sequence[Transitions]) -> None:
        """Grow replay to fit these steps. The device is read only if room may be running out."""
        self._free_rows -= len(steps)
        self._free_slots -= sum(True in step.ended.tolist() for step in steps)
        if self._free_rows >= 0 and self._free_slots >= 0:
            return
        with device.buffer() as replay:
            rows = sum((step.valid for step in steps), np.array(replay.count)).max()
            in_use = np.array(_slots_in_use(self._spaces, replay))
        slots, before = (
            sum((step.ended for step in steps), in_use).max(),
            (self._capacity, self._slots),
        )
        if self._needed < self._limit and rows > self._needed:
            # Environments that spend steps on resetting fill their columns unevenly.
            self._needed = min(self._limit, math.ceil(1.1 * rows))
            self._capacity = max(self._capacity, self._needed)
        if slots > self._slots:
            # Grow at once to the size that episodes this short will need, up to a factor of 8.
            expected = slots * max(1, self._needed / max(1, rows))
            self._slots = int(max(slots, 2 * self._slots, min(expected, 8 * self._slots)))
        self._free_rows = int(self._needed - rows) if self._needed < self._limit else math.inf
        self._free_slots = int(self._slots - slots)
        if (self._capacity, self._slots) != before:
            self._check_size()
            length = self._capacity + ring.spare_rows(self._spaces)
            device.change_buffer(lambda replay: ring.grown(replay, length, self._slots))

    def snapshot(self, replay: ring.Replay, rows: int) -> tuple[arrays.Named, dict[str, Ring]]:
        """The arrays and rings to save. They cover only the rows that this run can reach."""
        reach, slots = self._needed + ring.spare_rows(self._spaces), ring.lengths(replay)[1]
        slots = min(slots, reach) if self._needed < self._limit else slots
        named, rings = {}, _rings("", replay, reach, slots)
        if shown := replay.shown:
            rings |= _rings("shown-", shown, *ring.lengths(shown))
        if goals := replay.goals:
            named["goals_peak"] = np.array(goals.peak)
            rings["goals"] = Ring(goals.table, np.array(goals.count), reach)
        if priorities := replay.priorities:
            held = min(reach, int(np.max(replay.count))) * self._envs
            named["priorities"] = np.array(np.asarray(priorities.tree[0])[:held])
            named["priorities_peak"] = np.array(priorities.peak)
        return named, rings

    def restore(self, named: arrays.Named, checkpoints: Checkpoints) -> ring.Replay:
        (counts, rows), (episodes, slots) = map(checkpoints.extent, ("steps", "finals"))
        self._needed = max(self._needed, rows - ring.spare_rows(self._spaces))
        self._capacity = max(self._capacity, self._needed)
        # A ring that has wrapped must keep its length, since episodes' slots depend on it.
        self._slots = slots if episodes.max() > slots else max(slots, self._slots)
        empty = self.empty()
        self._free_rows, self._free_slots = (
            self._needed - counts.max(),
            self._slots - episodes.max(),
        )
        replay = _loaded("", empty, checkpoints)
        if self._shown:
            (steps,), slots = (
                checkpoints.extent("shown-steps")[0],
                checkpoints.extent("shown-finals")[1],
            )
            shown = empty_replay(self._spaces, 1, int(steps), slots)
            replay = replay._replace(shown=_loaded("shown-", shown, checkpoints))
        if empty.goals:
            table, (count, _) = (
                checkpoints.load_ring("goals", empty.goals.table),
                checkpoints.extent("goals"),
            )
            rest = jax.device_put((np.int32(count), named["goals_peak"]))
            replay = replay._replace(goals=hindsight.Goals(table, *rest))
        if empty.priorities:
            replay = prioritized.restored(replay, named["priorities"], named["priorities_peak"])
        return replay


def _rings(prefix: str, replay: ring.Replay, rows: int, slots: int) -> dict[str, Ring]:
    return {
        f"{prefix}steps": Ring(replay.steps, np.array(replay.count), rows),
        f"{prefix}finals": Ring(replay.finals, np.array(replay.episode), slots),
    }


def _loaded(prefix: str, empty: ring.Replay, checkpoints: Checkpoints) -> ring.Replay:
    steps, finals = f"{prefix}steps", f"{prefix}finals"
    return ring.Replay(
        checkpoints.load_ring(steps, empty.steps),
        checkpoints.load_ring(finals, empty.finals),
        *jax.device_put([np.int32(checkpoints.extent(name)[0]) for name in (steps, finals)]),
    )


class RolloutBuffer:
    """An unfinished rollout is part of a checkpoint, so stopping anywhere changes no result."""

    def __init__(self, config: OnPolicyConfig, spaces: Spaces):
        self._shape, self._spaces = (config.rollout_length, config.num_envs), spaces
        steps = math.prod(self._shape)
        # An update holds every step's inputs and hidden activations, in float32.
        floats = sum(x.size for x in spaces.zeros(1).values()) + 2 * sum(config.hidden)
        self._bytes, what = 4 * steps * floats, f"A rollout of {steps:,} steps"
        backend.check_memory(what, self._bytes, "rollout_length or num_envs")

    def footprint(self) -> int:
        return self._bytes

    def _zeros(self) -> Rollout:
        rewards, bootstraps = np.zeros((2, *self._shape), np.float32)
        ended, valid = np.zeros((2, *self._shape), bool)
        draws = np.zeros((*self._shape, self._spaces.action.size), np.float32)
        return Rollout(self._spaces.zeros(*self._shape), draws, rewards, ended, bootstraps, valid)

    def empty(self) -> Rollout:
        return jax.device_put(self._zeros(), may_alias=False)

    def make_room(self, device: Device, steps: Sequence[Transitions]) -> None:
        """A rollout's size is fixed."""

    def snapshot(self, rollout: Rollout, rows: int) -> tuple[arrays.Named, dict[str, Ring]]:
        return {name: x[:rows] for name, x in arrays.by_name(rollout).items()}, {}

    def restore(self, named: arrays.Named, checkpoints: Checkpoints) -> Rollout:
        rollout = self._zeros()
        filled = jax.tree.map(lambda x: x[: len(named["valid"])], rollout)
        jax.tree.map(np.copyto, filled, arrays.fill(filled, named))
        return jax.device_put(rollout, may_alias=False)


def buffer_for(config: Config, spaces: Spaces, steps: float) -> Any:
    """Refuses settings that cannot fit into memory, before anything is allocated."""
    if isinstance(config, OffPolicyConfig):
        return ReplayBuffer(config, spaces, steps)
    assert isinstance(config, OnPolicyConfig)
    return RolloutBuffer(config, spaces)
