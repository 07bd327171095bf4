"""Takes the off-policy diagnostics for the loop."""

import functools

import jax

from trimtab.agents.off_policy import diagnostics
from trimtab.runs import arrays
from trimtab.training.divergence import checked
from trimtab.training.replay_engine import ReplayEngine
from trimtab.training.value_bias import ValueBias


class Diagnosis:
    def __init__(self, engine: ReplayEngine, value_bias: ValueBias | None):
        self._engine, self._value_bias = engine, value_bias
        self._measure = jax.jit(functools.partial(diagnostics.measure, engine.agent.model))
        self.every = engine.agent.config.diagnostics_every

    def measure(self, step: int) -> dict[str, float]:
        learner = checked(step, self._engine.learner())
        measured = self._measure(learner, self._engine.memory.buffer)
        if self._value_bias:
            measured |= self._value_bias.measure(learner.weights)
        return {name: float(value) for name, value in measured.items()}

    def snapshot(self) -> arrays.Named:
        return arrays.nest("value_bias", self._value_bias.snapshot() if self._value_bias else {})

    def restore(self, named: arrays.Named) -> None:
        if self._value_bias:
            self._value_bias.restore(arrays.under("value_bias", named))
