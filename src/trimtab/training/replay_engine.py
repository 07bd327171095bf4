"""The off-policy learner's engine: its state, its replay buffer and one of the two schedules."""

from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.off_policy.agent import AgentState
from trimtab.agents.off_policy.learner import State
from trimtab.agents.off_policy.model import Weights
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Ring
from trimtab.training.collector import Collector
from trimtab.training.schedules import Chunked, Fused, Schedule
from trimtab.training.seats import Seat
from trimtab.types import Metrics


class ReplayEngine:
    def __init__(self, seat: Seat, collector: Collector, seed: int, weights: Weights | None):
        self._seat, self.memory, self.agent = seat, seat.memory, seat.program.agent
        kind = Chunked if self.agent.config.chunk_updates else Fused
        self._schedule: Schedule = kind(seat, collector)
        state, explorer = jax.jit(self.agent.init)(np.uint32(seed), weights)
        self._take_over(state, {"explorer": explorer})

    def _take_over(self, state: AgentState, carried: dict[str, Any]) -> None:
        state = backend.to_numpy(state)
        self._seat.put(state)
        self._schedule.take_over(state, carried)

    def _state(self) -> AgentState:
        """A copy on the host. The buffer too is safe to read after this."""
        self._schedule.settle()
        return self._seat.get()

    def start(self) -> None:
        self._schedule.start()

    def advance(self, last_step: int) -> None:
        self._schedule.advance(last_step)

    def learner(self) -> State:
        return self._state().learner

    def metrics(self) -> Metrics:
        return self._schedule.metrics()

    def _saved(self) -> dict[str, Any]:
        return {"state": self._state(), **self._schedule.carried()}

    def snapshot(self) -> tuple[arrays.Named, dict[str, Ring]]:
        return arrays.by_name(self._saved()), self.memory.rings()

    def restore(self, named: arrays.Named, checkpoints: Checkpoints) -> None:
        self.memory.restore(checkpoints)
        saved = arrays.fill(self._saved(), named)
        self._take_over(saved.pop("state"), saved)

    def cut_episodes(self, cut: np.ndarray) -> None:
        memory = self.memory
        memory.reserve_finals(cut)
        cutting = jax.jit(self.agent.cut_episodes, donate_argnums=1)
        state, memory.buffer = cutting(self._state(), memory.buffer, cut)
        self._take_over(state, self._schedule.carried())
        self.start()

    def close(self) -> None:
        self._schedule.close()
