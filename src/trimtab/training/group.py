"""Trains several seeds as one `vmap`, for the processes that run their loops.

Each seed has a lane. Every call computes all lanes, also those of seeds that have ended or must
wait, so a seed's numbers depend on the group's size and on nothing that the others do.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trimtab import backend, replay
from trimtab.errors import UsageError
from trimtab.spaces import Spaces
from trimtab.training.packing import Packed
from trimtab.training.programs import ReplayProgram, RolloutProgram


def _with_lane(stacked: Any, one: Any, lane: int) -> Any:
    return jax.tree.map(lambda lanes, x: lanes.at[lane].set(x), stacked, one)


_set_lane = jax.jit(_with_lane, donate_argnums=0)
_get_lane = jax.jit(lambda stacked, lane: jax.tree.map(lambda x: x[lane], stacked))


class Group:
    def __init__(self, size: int):
        self._size = size
        self._joined: tuple[Any, Spaces] | None = None
        self._states: Any = None  # These two have the lanes as their first axis.
        self._buffers: Any = None
        self._parked: dict[int, Packed] = {}  # States that are on the host, and not in their lanes.
        self._seated: set[int] = set()
        self._asked: dict[int, tuple[tuple[int, ...], tuple[Any, ...]]] = {}

    def join(
        self, lane: int, kind: type[ReplayProgram | RolloutProgram], config: Any, spaces: Spaces
    ) -> None:
        if self._joined is None:
            self._joined, self._replays = (config, spaces), kind is ReplayProgram
            program = kind(config, spaces)

            def replay_call(states: Any, buffers: Any, counts: Any, *inputs: Any) -> Any:
                axes = (0, 0, None, *[0] * len(inputs))
                return jax.vmap(program, axes)(states, buffers, counts, *inputs)

            if self._replays:
                self._call = backend.compile_update(replay_call, program.serial, donate=(0, 1))
            else:
                self._call = backend.compile_update(jax.vmap(program), program.serial, donate=())
        elif (config, spaces.to_dict()) != (self._joined[0], self._joined[1].to_dict()):
            raise UsageError("These seeds differ in their settings or spaces. Set vmap to 1.")

    def put_state(self, lane: int, state: Packed) -> None:
        self._parked[lane] = state
        self._seated.discard(lane)

    def get_state(self, lane: int) -> Packed:
        if lane in self._parked:
            return self._parked[lane]
        return backend.to_numpy(_get_lane(self._states, lane))

    def put_buffer(self, lane: int, buffer: replay.Replay) -> None:
        """The lanes have the largest of the seeds' sizes. A buffer's size changes no sample."""
        if self._buffers is None:
            needed = self._size * sum(x.nbytes for x in jax.tree.leaves(buffer))
            # Each seed's own process has a copy on the host.
            what, settings = f"Replay for {self._size} seeds", "vmap or buffer_size"
            on_cpu = backend.device_name() == "cpu"
            backend.check_memory(what, needed * (1 + on_cpu), settings)
            backend.check_memory(what, needed, settings, host=True)
            self._buffers = self._empty_lanes(buffer)
        ours = _ring_sizes(jax.eval_shape(_get_lane, self._buffers, 0))
        sizes = tuple(map(max, ours, _ring_sizes(buffer)))
        if sizes != ours:
            self._buffers = jax.vmap(lambda one: _grown(one, sizes))(self._buffers)
        self._buffers = _set_lane(self._buffers, _grown(buffer, sizes), lane)

    def _empty_lanes(self, one: Any) -> Any:
        return jax.tree.map(lambda x: jax.numpy.zeros((self._size, *x.shape), x.dtype), one)

    def ask(self, lane: int, counts: tuple[int, ...], inputs: tuple[Any, ...]) -> None:
        self._asked[lane] = counts, inputs

    def leave(self, lane: int) -> None:
        self._asked.pop(lane, None)
        self._seated.discard(lane)

    def answer(self, present: Sequence[int]) -> dict[int, Any]:
        """Once all seeds that are present have asked, the outputs for those furthest behind.

        Seeds are apart after a kill that fell between their checkpoints.
        """
        if not present or any(lane not in self._asked for lane in present):
            return {}
        counts = min(counts for counts, _ in self._asked.values())
        due = {lane: self._asked.pop(lane)[1] for lane in present if self._asked[lane][0] == counts}
        idle = jax.tree.map(np.zeros_like, next(iter(due.values())))  # No valid step to store.
        lanes = (due.get(lane, idle) for lane in range(self._size))
        inputs = jax.tree.map(lambda *each: np.array(each), *lanes)
        if self._replays:
            self._seat_only(set(due))
            self._states, self._buffers, outputs = self._call(
                self._states, self._buffers, np.array(counts, np.int32), *inputs
            )
        else:
            outputs = self._call(*inputs)
        leaves, structure = jax.tree.flatten(jax.device_get(outputs))
        return {lane: jax.tree.unflatten(structure, [x[lane] for x in leaves]) for lane in due}

    def _seat_only(self, lanes: set[int]) -> None:
        for lane in self._seated - lanes:
            self.put_state(lane, self.get_state(lane))
        for lane in lanes - self._seated:
            state = self._parked.pop(lane)
            if self._states is None:
                self._states = self._empty_lanes(state)
            self._states = _set_lane(self._states, state, lane)
        self._seated = lanes


def _ring_sizes(buffer: replay.Replay) -> tuple[int, int]:
    return buffer.steps.rewards.shape[0], next(iter(buffer.finals.values())).shape[0]


def _grown(buffer: replay.Replay, sizes: Sequence[int]) -> replay.Replay:
    rows, slots = _ring_sizes(buffer)
    if sizes[1] % slots:
        raise UsageError("These seeds' replay buffers cannot be joined. Set vmap to 1.")
    if sizes[0] > rows:
        buffer = replay.grow_steps(buffer, sizes[0] - rows)
    return replay.grow_finals(buffer, sizes[1] // slots) if sizes[1] > slots else buffer
