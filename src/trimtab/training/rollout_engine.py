"""The on-policy learner's engine: fills a rollout step by step, and learns when it is full."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.on_policy.learner import State, act, init
from trimtab.agents.on_policy.model import Model, Weights
from trimtab.agents.on_policy.objective import Rollout
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Ring
from trimtab.training.collector import Collector
from trimtab.training.packing import Held, Packed, unpack
from trimtab.training.programs import RolloutProgram
from trimtab.types import Array, Metrics, Observations


class RolloutEngine:
    """An unfinished rollout is part of a checkpoint, so stopping anywhere changes no result."""

    def __init__(
        self,
        program: RolloutProgram,
        update: Callable[[Packed, Rollout, Array], Packed],
        collector: Collector,
        seed: int,
        weights: Weights | None,
    ):
        self._model = model = program.model
        self._config, self._collector = model.config, collector
        self._update, self._template = update, program.template
        self._rollout, self._row = _empty_rollout(model), 0
        self._act, self._values = jax.jit(self._act_packed), jax.jit(self._values_packed)
        state = jax.jit(functools.partial(init, model))(np.uint32(seed), weights)
        self._held = Held(program.template)
        self._held.put(backend.to_numpy(state))
        self._open_values = np.zeros(collector.size, np.float32)  # V where a checkpoint was made.

    def _act_packed(self, packed: Packed, observations: Observations, row: Array) -> Array:
        return act(self._model, unpack(self._template, packed), observations, row)

    def _values_packed(self, packed: Packed, observations: Observations) -> Array:
        return self._model.predict(unpack(self._template, packed).weights, observations)[1]

    def start(self) -> None:
        pass

    def advance(self, last_step: int) -> None:
        collector, rollout, row = self._collector, self._rollout, self._row
        draws, actions = np.array(
            self._act(self._held.packed, collector.observations, np.int32(row))
        )
        new = collector.advance(actions)
        for name, observations in new.observations.items():
            rollout.observations[name][row] = observations
        rollout.draws[row], rollout.rewards[row] = draws, new.rewards
        rollout.ended[row], rollout.valid[row] = new.ended, new.valid
        self._row = (row + 1) % self._config.rollout_length
        rollout.bootstraps[row] = 0
        if self._row == 0 or (new.ended > new.terminated).any():
            values = self._values(self._held.packed, new.next_observations)
            rollout.bootstraps[row] = np.where(new.terminated, 0, values)
        if self._row == 0:
            self._held.packed = self._update(self._held.packed, rollout, np.float32(self._pace()))
            # The rollout's arrays are about to be written again.
            jax.block_until_ready(self._held.packed)

    def _pace(self) -> float:
        """Taken at the rollout's start, so that the last update's rate is above zero too."""
        if (length := self._config.anneal_steps) is None:
            return 1.0
        return 1 - (self._collector.step - self._rollout.valid.sum()) / length

    def learner(self) -> State:
        return self._held.get()

    def metrics(self) -> Metrics:
        state = self._held.peek()
        return {**state.metrics, "updates": state.updates}

    def snapshot(self) -> tuple[arrays.Named, dict[str, Ring]]:
        saved = {
            "state": self._held.get(),
            "rollout": jax.tree.map(lambda x: x[: self._row], self._rollout),
            "open_values": self._values(self._held.packed, self._collector.observations),
        }
        return arrays.by_name(saved), {}

    def restore(self, named: arrays.Named, checkpoints: Checkpoints) -> None:
        self._row = len(named["rollout/rewards"])
        filled = jax.tree.map(lambda x: x[: self._row], self._rollout)
        template = {"state": self._template, "rollout": filled, "open_values": self._open_values}
        saved = arrays.fill(template, named)
        jax.tree.map(np.copyto, filled, saved["rollout"])
        self._held.put(saved["state"])
        self._open_values = saved["open_values"]

    def cut_episodes(self, cut: np.ndarray) -> None:
        if self._row:
            last = jax.tree.map(lambda x: x[self._row - 1], self._rollout)
            was_open = cut & ~last.ended
            last.bootstraps[was_open], last.ended[was_open] = self._open_values[was_open], True
        else:
            state = self._held.get()
            self._held.put(state._replace(running_returns=state.running_returns * ~cut))

    def close(self) -> None:
        pass


def _empty_rollout(model: Model) -> Rollout:
    shape, spaces = (model.config.rollout_length, model.config.num_envs), model.spaces
    steps = shape[0] * shape[1]
    # An update holds every step's inputs and hidden activations, in float32.
    floats = sum(x.size for x in spaces.zeros(1).values()) + 2 * sum(model.config.hidden)
    backend.check_memory(
        f"A rollout of {steps:,} steps", 4 * steps * floats, "rollout_length or num_envs"
    )
    return Rollout(
        spaces.zeros(*shape),
        draws=np.zeros((*shape, spaces.action.size), np.float32),
        rewards=np.zeros(shape, np.float32),
        ended=np.zeros(shape, bool),
        bootstraps=np.zeros(shape, np.float32),
        valid=np.zeros(shape, bool),
    )
