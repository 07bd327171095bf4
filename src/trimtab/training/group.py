"""Trains several seeds as one `vmap`. Each seed's loop has a thread, and its learner a `Lane`.

Every call computes all lanes, also those of seeds that have ended or must wait, so a seed's numbers
depend on the group's size and on nothing that the others do.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab import backend
from trimtab.agents.compiled import CompiledAgent
from trimtab.errors import UsageError
from trimtab.packing import pack
from trimtab.replay import ring
from trimtab.training.device import unpacked
from trimtab.types import Array

_ACT = -1  # In place of a number of updates.


def _with_lane(stacked: Any, one: Any, lane: int) -> Any:
    return jax.tree.map(lambda lanes, x: lanes.at[lane].set(x), stacked, one)


def _where(lanes: Array, chosen: Any, others: Any) -> Any:
    return jax.tree.map(lambda x, y: jax.vmap(jnp.where)(lanes, x, y), chosen, others)


_set_lane, _merge = jax.jit(_with_lane, donate_argnums=0), jax.jit(_where)
_get_lane = jax.jit(lambda stacked, lane: jax.tree.map(lambda x: x[lane], stacked))


class Group:
    def __init__(self, seeds: tuple[int, ...], training: Collection[int]):
        """Each seed gets a lane. Calls wait for every seed in `training` until it leaves."""
        self.seeds, self._present = seeds, {seeds.index(seed) for seed in training}
        self.lock = threading.Condition()
        self.training: Any = None  # These three have the lanes as their first axis.
        self.actors: Any = None
        self.buffers: Any = None
        self.compiled: Any = None
        self._asked: dict[int, tuple[tuple[int, int], bytes]] = {}
        self._answers: dict[int, Any] = {}

    def stacked(self, lanes: Any, one: Any, lane: int) -> Any:
        if lanes is None:
            lanes = jax.tree.map(lambda x: jnp.zeros((len(self.seeds), *x.shape), x.dtype), one)
        return _set_lane(lanes, one, lane)

    def ask(self, lane: int, counts: tuple[int, int], message: bytes) -> Any:
        with self.lock:
            self._asked[lane] = counts, message
            self._answer()
            self.lock.wait_for(lambda: lane in self._answers)
            if isinstance(answer := self._answers.pop(lane), Exception):
                raise answer
            return answer

    def leave(self, lane: int) -> None:
        with self.lock:
            self._present.discard(lane)
            self._answer()

    def _answer(self) -> None:
        """Once all seeds have asked, serve those furthest behind.

        Seeds can be at different steps after a kill that came between their checkpoints.
        """
        if not self._present or not self._present <= self._asked.keys():
            return
        counts = min(counts for counts, _ in self._asked.values())
        due = {i: self._asked.pop(i)[1] for i in self._present if self._asked[i][0] == counts}
        try:
            self._answers |= self._call(counts, due)
        except Exception as error:
            self._answers |= dict.fromkeys(due, error)
        self.lock.notify_all()

    def _call(self, counts: tuple[int, int], due: dict[int, bytes]) -> dict[int, Any]:
        idle = bytes(len(next(iter(due.values()))))  # It has no valid step to store.
        messages = b"".join([due.get(lane, idle) for lane in range(len(self.seeds))])
        inputs = np.frombuffer(messages, np.uint8).reshape(len(self.seeds), -1)
        if counts[1] == _ACT:
            replies = np.asarray(self.compiled.act_in_group(self.actors, inputs))
            return {lane: replies[lane].tobytes() for lane in due}
        waiting = np.array([lane in self._asked for lane in range(len(self.seeds))])
        before = (jax.tree.map(jnp.copy, self.training), self.actors) if self._asked else None
        self.training, self.buffers, self.actors = self.compiled.learn(counts[1], in_group=True)(
            self.training, self.buffers, np.array(counts, np.int32), inputs
        )
        if before is not None:
            self.training, self.actors = _merge(waiting, before, (self.training, self.actors))
        return dict.fromkeys(due)


class Lane:
    """One seed's share of a group, as a `Device`."""

    def __init__(self, group: Group, seed: int):
        self.group, self._index = group, group.seeds.index(seed)

    def put(self, compiled: CompiledAgent, training: Any) -> None:
        group, actor = self.group, compiled.model.policy_weights(training.weights)
        with group.lock:
            group.compiled = group.compiled or compiled
            ours, theirs = compiled.model, group.compiled.model
            if (ours.config, ours.spaces) != (theirs.config, theirs.spaces):
                raise UsageError("These seeds differ in their settings or spaces. Set vmap to 1.")
            group.training = group.stacked(group.training, pack(training, np), self._index)
            group.actors = group.stacked(group.actors, actor, self._index)

    def get(self) -> Any:
        with self.group.lock:
            return unpacked(self.group.compiled, _get_lane(self.group.training, self._index))

    @contextlib.contextmanager
    def buffer(self) -> Iterator[Any]:
        """Yield a copy of this seed's buffer. The lock keeps seeds from all copying at once."""
        with self.group.lock:
            yield self.group.buffers and _get_lane(self.group.buffers, self._index)

    def change_buffer(self, change: Callable[[Any], Any]) -> None:
        """All lanes grow to the largest seed's buffer size, which does not affect sampling."""
        group = self.group
        with self.buffer() as old:
            new = change(old)
            needed = len(group.seeds) * sum(x.nbytes for x in jax.tree.leaves(new))
            what = f"The buffers of {len(group.seeds)} seeds"
            backend.check_memory(what, needed, "vmap or buffer_size")
            if isinstance(old, ring.Replay) and ring.lengths(old) != ring.lengths(new):
                new = ring.grown(new, *ring.lengths(old))
                group.buffers = jax.vmap(lambda x: ring.grown(x, *ring.lengths(new)))(group.buffers)
            group.buffers = group.stacked(group.buffers, new, self._index)

    def act(self, updates: int, message: bytes) -> bytes:
        return self.group.ask(self._index, (updates, _ACT), message)

    def learn(self, updates: int, due: int, message: bytes) -> None:
        self.group.ask(self._index, (updates, due), message)

    def close(self) -> None:
        self.group.leave(self._index)
