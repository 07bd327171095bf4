"""When an off-policy agent collects and when it learns: step by step, or chunk by chunk."""

import contextlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.off_policy.agent import Agent, AgentState, Explorer
from trimtab.kernels import library
from trimtab.training.collector import Collector
from trimtab.training.programs import Published
from trimtab.training.seats import Seat
from trimtab.types import Metrics, Transitions


class Schedule(Protocol):
    def carried(self) -> dict[str, Any]:
        """What acting carries from one call to the next. The keys are names in checkpoints."""

    def take_over(self, state: AgentState, carried: dict[str, Any]) -> None:
        """The seat now holds `state`. In a new run, `carried` has only the explorer."""

    def start(self) -> None:
        """The collector has observations that did not come from a step."""

    def advance(self, last_step: int) -> None: ...

    def settle(self) -> None:
        """Wait until the seat and the buffer are at rest."""

    def metrics(self) -> Metrics: ...

    def close(self) -> None: ...


class Fused:
    """One call per step stores, updates and picks the next action."""

    def __init__(self, seat: Seat, collector: Collector):
        self._seat, self._collector, self._agent = seat, collector, seat.program.agent
        # Chosen, and not yet taken.
        self._actions = np.zeros((collector.size, self._agent.spaces.action.size), np.float32)

    def carried(self) -> dict[str, Any]:
        return {"explorer": self._explorer, "actions": self._actions}

    def take_over(self, state: AgentState, carried: dict[str, Any]) -> None:
        self._explorer = jax.device_put(backend.to_numpy(carried["explorer"]))
        self._actions = carried.get("actions", self._actions)

    def start(self) -> None:
        size = self._collector.size
        nothing, blank = np.zeros(size, bool), self._agent.spaces.zeros(size)
        rewards = np.zeros(size, np.float32)
        new = Transitions(blank, self._actions, rewards, blank, nothing, nothing, nothing)
        self._call(new, self._collector.step)

    def advance(self, last_step: int) -> None:
        before = self._collector.step
        self._call(self._collector.advance(self._actions), before)

    def _call(self, new: Transitions, before: int) -> None:
        agent, collector = self._agent, self._collector
        self._seat.memory.make_room(new.valid, new.ended)
        self._explorer, actions = self._seat.call(
            _counts(agent, before, collector.step), new, *_seen(agent, self._explorer, collector)
        )
        self._actions = np.array(actions)

    def settle(self) -> None:
        pass

    def metrics(self) -> Metrics:
        return self._seat.program.published(self._seat.peek())[1]

    def close(self) -> None:
        pass


class Chunked:
    """A thread trains on chunk k while chunk k + 1 is collected, by the actor as it stood after
    chunk k − 1. That lag is fixed, so timing never changes a result."""

    def __init__(self, seat: Seat, collector: Collector):
        self._seat, self._collector, self._agent = seat, collector, seat.program.agent
        self._act = jax.jit(self._agent.act)
        self._thread = ThreadPoolExecutor(1, "trimtab-learner")
        self._training: Future[Published] | None = None

    def carried(self) -> dict[str, Any]:
        return {"explorer": self._explorer, "actor": self._actor}

    def take_over(self, state: AgentState, carried: dict[str, Any]) -> None:
        self._explorer = backend.to_host(carried["explorer"])
        self._trained, self._metrics = backend.to_host(self._seat.program.published(state))
        self._actor = backend.to_host(carried.get("actor", self._trained))

    def start(self) -> None:
        pass

    def advance(self, last_step: int) -> None:
        agent, collector, before = self._agent, self._collector, self._collector.step
        rows: list[Transitions] = []
        length = agent.config._chunk_length
        native, collecting = agent.model.networks.native, max(1, agent.config.num_workers)
        with library.sparing(collecting) if native else contextlib.nullcontext():
            while len(rows) < length and collector.step < last_step:
                seen = _seen(agent, self._explorer, collector)
                self._explorer, actions = self._act(self._actor, *seen)
                rows.append(collector.advance(np.array(actions)))
        # A short last chunk is padded, so that it needs no program of its own.
        nothing = np.zeros(collector.size, bool)
        rows += [rows[0]._replace(valid=nothing, ended=nothing)] * (length - len(rows))
        new = jax.tree.map(lambda *steps: np.array(steps), *rows)
        self.settle()
        self._actor, counts = self._trained, _counts(agent, before, collector.step)
        self._training = self._thread.submit(self._train, new, counts)

    def _train(self, new: Transitions, counts: tuple[int, int]) -> Published:
        self._seat.memory.make_room(new.valid.sum(0), new.ended.sum(0))
        return backend.to_host(self._seat.call(counts, new))

    def settle(self) -> None:
        if self._training:
            self._trained, self._metrics = self._training.result()
            self._training = None

    def metrics(self) -> Metrics:
        """They do not wait for the chunk in training."""
        return self._metrics

    def close(self) -> None:
        self._thread.shutdown()


def _seen(agent: Agent, explorer: Explorer, collector: Collector) -> tuple[Any, ...]:
    """The arguments of `Agent.act` after the actor."""
    random = np.bool_(collector.step < agent.config.random_steps)
    return explorer, collector.observations, collector.first, random


def _counts(agent: Agent, before: int, step: int) -> tuple[int, int]:
    """The updates done by the step `before`, and those that have become due since."""
    done = agent.updates_by(before)
    return done, agent.updates_by(step) - done
