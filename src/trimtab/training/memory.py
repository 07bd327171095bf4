"""Decides how much of the replay buffer to allocate, and grows it when a run needs more."""

import functools
import math

import jax
import numpy as np

from trimtab import backend, replay
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.runs.checkpoint import Checkpoints, Ring
from trimtab.spaces import Spaces

# Final observations start with room for episodes of this mean length, or with this many bytes if
# that is more. Growing later works too, but means compiling again.
EXPECTED_EPISODE = 20
FINALS_BYTES = 2**23


def _first_sizes(config: OffPolicyConfig, spaces: Spaces, steps: int) -> tuple[int, int]:
    """The steps and the final observations that each environment has room for."""
    capacity = math.ceil(min(config.buffer_size, steps) / config.num_envs)
    slot_bytes = sum(x.nbytes for x in spaces.zeros(config.num_envs).values())
    wanted = max(capacity // EXPECTED_EPISODE, FINALS_BYTES // slot_bytes, 1)
    return capacity, min(capacity + 1, wanted)


def _bytes(spaces: Spaces, *sizes: int) -> int:
    shapes = jax.tree.leaves(jax.eval_shape(lambda: replay.init(spaces, *sizes)))
    return sum(x.size * x.dtype.itemsize for x in shapes)


def replay_bytes(config: OffPolicyConfig, spaces: Spaces, steps: int) -> int:
    """At the start of a run."""
    return _bytes(spaces, config.num_envs, *_first_sizes(config, spaces, steps))


class Memory:
    """Owns the buffer. Sampling depends on what is stored, never on how much is allocated."""

    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, steps: int, saved: Checkpoints | None = None
    ):
        self._spaces, self._envs = spaces, config.num_envs
        self._limit = math.ceil(config.buffer_size / config.num_envs)
        self._capacity, slots = _first_sizes(config, spaces, steps)
        if saved:
            self._capacity = max(self._capacity, saved.rows("steps") - replay.spare_rows(spaces))
            slots = saved.rows("finals")
        self._slots = slots
        self._check_size()
        self.buffer: replay.Replay = jax.jit(self._empty)()
        self._counts = np.zeros(config.num_envs, np.int64)
        self._slots_in_use = jax.jit(functools.partial(replay.slots_in_use, spaces))

    def _empty(self) -> replay.Replay:
        return replay.init(self._spaces, self._envs, self._capacity, self._slots)

    def _check_size(self) -> None:
        needed = _bytes(self._spaces, self._envs, self._capacity, self._slots)
        steps = self._capacity * self._envs
        backend.check_memory(f"Replay for {steps:,} steps", needed, "buffer_size")

    def make_room(self, transitions: np.ndarray, ends: np.ndarray) -> None:
        """Get ready for this many more transitions [E] and final observations [E]."""
        self._counts += transitions
        if self._capacity < self._limit and self._counts.max() > self._capacity:
            # Environments that spend steps on resetting fill their columns unevenly.
            before = self._capacity
            self._capacity = min(self._limit, math.ceil(1.1 * self._counts.max()))
            self._check_size()
            self.buffer = replay.grow_steps(self.buffer, self._capacity - before)
        if ends.any():
            self.reserve_finals(ends)

    def reserve_finals(self, more: np.ndarray) -> None:
        needed = (np.asarray(self._slots_in_use(self.buffer)) + more).max()
        if needed > self._slots:
            # Go straight to what episodes this short will need, within reason.
            expected = needed * max(1, self._capacity / self._counts.max())
            wanted = max(needed, min(expected, 8 * self._slots))
            # A power of two, so that the smaller rings in a group of seeds divide the largest.
            factor = 2 ** math.ceil(math.log2(wanted / self._slots))
            self._slots *= factor
            self._check_size()
            self.buffer = replay.grow_finals(self.buffer, factor)

    def rings(self) -> dict[str, Ring]:
        buffer = self.buffer
        return {
            "steps": Ring(buffer.steps, np.array(buffer.count)),
            "finals": Ring(buffer.finals, np.array(buffer.episode)),
        }

    def restore(self, saved: Checkpoints) -> None:
        steps, count = saved.load_ring("steps", self.buffer.steps)
        finals, episode = saved.load_ring("finals", self.buffer.finals)
        self.buffer = replay.Replay(
            steps, finals, *jax.device_put((np.int32(count), np.int32(episode)))
        )
        self._counts = count.astype(np.int64)
