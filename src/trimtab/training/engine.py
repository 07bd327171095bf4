"""Alternates collecting and learning, either fused step by step or overlapped chunk by chunk."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.model import Weights
from trimtab.agents.off_policy.agent import Actor, Agent, AgentState, Explorer
from trimtab.replay import Replay
from trimtab.runs import arrays
from trimtab.training.collector import Collector
from trimtab.training.memory import Memory
from trimtab.types import Array, Transitions


class Engine:
    """The learner's arrays, and the compiled calls that move them on.

    With `chunk_updates` at 0, one call per step stores, updates and picks the next action.
    Otherwise a thread trains on chunk k while chunk k + 1 is collected, by the actor as it stood
    after chunk k − 1. That lag is fixed, so timing never changes a result.
    """

    def __init__(
        self, agent: Agent, collector: Collector, memory: Memory, seed: int, weights: Weights | None
    ):
        self.agent, self._collector, self.memory = agent, collector, memory
        self._chunked = agent.config.chunk_updates > 0
        self.state: AgentState
        self.state, self._explorer = jax.jit(agent.init)(np.uint32(seed), weights)
        self._fused = backend.compile_update(self._learn_and_act, donate=(0, 1))
        self._learn = backend.compile_update(self._store_and_update, donate=(0, 1))
        self._act = jax.jit(agent.act)
        self._thread = ThreadPoolExecutor(1, "trimtab-learner")
        self._training: Future[tuple[Actor, dict[str, Any]]] | None = None
        self._actions = np.zeros(
            self._explorer.noise.shape, np.float32
        )  # Fused: chosen, not yet taken.
        if self._chunked:
            self._explorer = backend.to_host(self._explorer)
            self._trained, self._metrics = self._publish()
            self._actor = self._trained

    def _store_and_update(
        self, state: AgentState, buffer: Replay, new: Transitions, updates: Array
    ) -> tuple[AgentState, Replay]:
        state, buffer = self.agent.store(state, buffer, new)
        return self.agent.update(state, buffer, updates), buffer

    def _learn_and_act(
        self,
        state: AgentState,
        buffer: Replay,
        new: Transitions,
        updates: Array,
        explorer: Explorer,
        *seen: Any,
    ) -> tuple[AgentState, Replay, Explorer, Array]:
        state, buffer = self._store_and_update(state, buffer, new, updates)
        return state, buffer, *self.agent.act(self.agent.actor(state), explorer, *seen)

    def _seen(self) -> tuple[Any, ...]:
        collector = self._collector
        return (
            collector.observations,
            collector.first,
            np.bool_(collector.step < self.agent.config.random_steps),
        )

    def choose_actions(self) -> None:
        """Act on observations that did not come from a step: the first, or those after a cut."""
        if not self._chunked:
            size = self._collector.size
            nothing, blank = np.zeros((1, size), bool), self.agent.spaces.zeros(1, size)
            rewards = np.zeros((1, size), np.float32)
            self._fuse(
                Transitions(blank, self._actions[None], rewards, blank, nothing, nothing, nothing),
                0,
            )

    def _fuse(self, new: Transitions, updates: int) -> None:
        memory = self.memory
        memory.make_room(new)
        self.state, memory.buffer, self._explorer, actions = self._fused(
            self.state, memory.buffer, new, np.int32(updates), self._explorer, *self._seen()
        )
        self._actions = np.array(actions)

    def advance(self, last_step: int) -> None:
        """Collect one step or one chunk, and learn from it."""
        collector, agent = self._collector, self.agent
        done = agent.updates_by(collector.step)
        if not self._chunked:
            new = jax.tree.map(lambda x: x[None], collector.advance(self._actions))
            self._fuse(new, agent.updates_by(collector.step) - done)
            return
        rows: list[Transitions] = []
        while len(rows) < agent.config.chunk_length and collector.step < last_step:
            self._explorer, actions = self._act(self._actor, self._explorer, *self._seen())
            rows.append(collector.advance(np.array(actions)))
        # A short last chunk is padded, so that it needs no program of its own.
        nothing = np.zeros(collector.size, bool)
        rows += [rows[0]._replace(valid=nothing, ended=nothing)] * (
            agent.config.chunk_length - len(rows)
        )
        new = jax.tree.map(lambda *steps: np.array(steps), *rows)
        self.settle()
        self._actor = self._trained
        self._training = self._thread.submit(
            self._train, new, agent.updates_by(collector.step) - done
        )

    def _train(self, new: Transitions, updates: int) -> tuple[Actor, dict[str, Any]]:
        memory = self.memory
        memory.make_room(new)
        self.state, memory.buffer = self._learn(self.state, memory.buffer, new, np.int32(updates))
        return self._publish()

    def _publish(self) -> tuple[Actor, dict[str, Any]]:
        return backend.to_host(self.agent.actor(self.state)), self._read_metrics()

    def _read_metrics(self) -> dict[str, Any]:
        learner = self.state.learner
        metrics, updates = backend.to_numpy((learner.metrics, learner.updates))
        return {**metrics, "updates": updates} if updates else {}

    def metrics(self) -> dict[str, float]:
        """The learner's moving averages. They do not wait for a chunk in training."""
        metrics = self._metrics if self._chunked else self._read_metrics()
        return {name: float(value) for name, value in metrics.items()}

    def settle(self) -> None:
        """Wait for the chunk in training. Call this before reading `state` or the buffer."""
        if self._training:
            self._trained, self._metrics = self._training.result()
            self._training = None

    def cut_episodes(self, cut: np.ndarray) -> None:
        memory = self.memory
        memory.reserve_finals(cut)
        cutting = jax.jit(self.agent.cut_episodes, donate_argnums=(0, 1))
        self.state, memory.buffer = cutting(self.state, memory.buffer, cut)
        self.choose_actions()

    def _saved(self) -> dict[str, Any]:
        acting = {"actor": self._actor} if self._chunked else {"actions": self._actions}
        return {"state": self.state, "explorer": self._explorer, **acting}

    def snapshot(self) -> arrays.Named:
        self.settle()
        return arrays.by_name(self._saved())

    def restore(self, named: arrays.Named) -> None:
        saved = arrays.fill(self._saved(), named)
        self.state = jax.tree.map(jax.numpy.array, saved["state"])
        if self._chunked:
            self._explorer, self._actor = backend.to_host((saved["explorer"], saved["actor"]))
            self._trained, self._metrics = self._publish()
        else:
            self._explorer, self._actions = jax.device_put(saved["explorer"]), saved["actions"]

    def close(self) -> None:
        self._thread.shutdown()
