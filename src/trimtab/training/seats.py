"""Where a learner's update runs: in this process, or in the one that trains its group of seeds."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from trimtab import backend, replay
from trimtab.agents.off_policy.agent import AgentState
from trimtab.training.memory import Memory
from trimtab.training.packing import Held, Packed, pack, unpack
from trimtab.training.programs import ReplayProgram, RolloutProgram
from trimtab.training.supervision import Link
from trimtab.types import Transitions


class Seat(Protocol):
    """Holds an off-policy learner's state between calls of its program."""

    program: ReplayProgram
    memory: Memory

    def put(self, state: AgentState) -> None:
        """Take over a state on the host, and `memory.buffer` as it now is."""

    def get(self) -> AgentState:
        """A copy on the host."""

    def peek(self) -> AgentState:
        """Like `get`, but large arrays may stay on the device."""

    def call(self, counts: tuple[int, int], new: Transitions, *seen: Any) -> Any:
        """Run the program, and return its outputs. `memory.buffer` then holds `new`."""


class OwnSeat:
    def __init__(self, program: ReplayProgram, memory: Memory):
        self.program, self.memory, self._held = program, memory, Held(program.template)
        self._call = backend.compile_update(program.__call__, program.serial, donate=(0, 1))

    def put(self, state: AgentState) -> None:
        self._held.put(state)

    def get(self) -> AgentState:
        return self._held.get()

    def peek(self) -> AgentState:
        return self._held.peek()

    def call(self, counts: tuple[int, int], new: Transitions, *seen: Any) -> Any:
        self._held.packed, self.memory.buffer, outputs = self._call(
            self._held.packed, self.memory.buffer, np.array(counts, np.int32), new, *seen
        )
        return outputs


class GroupSeat:
    """The group has the state and a replay buffer. This process keeps a second buffer in step
    with it, so that checkpoints and diagnostics work as for one seed, and off the device."""

    def __init__(self, program: ReplayProgram, memory: Memory, link: Link):
        self.program, self.memory, self._link = program, memory, link
        self._store = jax.jit(self._stored, donate_argnums=0)
        self._sent: replay.Replay | None = None  # The buffer that the group's one equals.
        link.send(("join", ReplayProgram, program.config, program.spaces))

    def _stored(self, buffer: replay.Replay, new: Transitions) -> replay.Replay:
        return replay.store(self.program.spaces, buffer, self.program.rows(new))

    def put(self, state: AgentState) -> None:
        self._link.send(("put_state", pack(state, np)))

    def get(self) -> AgentState:
        self._link.send(("get_state",))
        return unpack(self.program.template, self._link.receive())

    peek = get

    def call(self, counts: tuple[int, int], new: Transitions, *seen: Any) -> Any:
        memory = self.memory
        if memory.buffer is not self._sent:  # It is new, restored or grown.
            self._link.send(("put_buffer", jax.device_get(memory.buffer)))
        self._link.send(("ask", counts, (new, *jax.device_get(seen))))
        self._sent = memory.buffer = self._store(memory.buffer, new)
        return self._link.receive()


def replay_seat(program: ReplayProgram, memory: Memory, link: Link | None) -> Seat:
    return GroupSeat(program, memory, link) if link else OwnSeat(program, memory)


def rollout_update(program: RolloutProgram, link: Link | None) -> Callable[..., Packed]:
    """An on-policy learner acts with its state at every step, so a group only borrows it."""
    if link is None:
        return backend.compile_update(program.__call__, program.serial, donate=(0,))
    link.send(("join", RolloutProgram, program.config, program.spaces))

    def update(*inputs: Any) -> Packed:
        link.send(("ask", (), jax.device_get(inputs)))
        return jax.device_put(link.receive())

    return update
