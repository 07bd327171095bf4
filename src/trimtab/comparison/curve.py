"""One seed's learning curve, wherever it came from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Settings that change neither what is learned nor how it is scored.
NEUTRAL = frozenset(
    {"checkpoint_every", "diagnostics_every", "eval_every", "eval_num_envs", "log_every"}
    | {"kernels", "num_workers", "replayable", "value_bias", "value_bias_samples", "worker_timeout"}
)


@dataclass(frozen=True, eq=False)
class Curve:
    agent: str
    env: str
    seed: str
    origin: str  # The folder or the file.
    steps: np.ndarray  # Rising.
    returns: np.ndarray
    wall_times: np.ndarray | None = None
    status: str = "finished"  # Or diverged, failed or unfinished.
    error: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # Without the neutral ones.
    foreign: frozenset[str] = frozenset()  # The settings that do not come with the agent's name.
    diagnostics: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    short: bool = False  # It is unfinished only beside its agent's other seeds.
    task: str | None = None  # Where it was evaluated, with the arguments. A CSV file does not say.
    named_env: bool = False  # Whether `env` is a study's own name for it.
    budget: float | None = None  # Its seconds, unless something else ended it.
    machine: str | None = None
    edition: int | None = None  # Of its preset.

    @property
    def counts(self) -> bool:
        """Whether it gets a score. Leaving out a seed that diverged would flatter its agent."""
        return self.status in ("finished", "diverged") and len(self.steps) > 0


def grouped(curves: list[Curve]) -> dict[str, dict[str, list[Curve]]]:
    """By environment and by agent, each in the order of its first appearance anywhere."""
    order = {agent: i for i, agent in enumerate(dict.fromkeys(curve.agent for curve in curves))}
    groups: dict[str, dict[str, list[Curve]]] = {curve.env: {} for curve in curves}
    for curve in sorted(curves, key=lambda curve: order[curve.agent]):
        groups[curve.env].setdefault(curve.agent, []).append(curve)
    return groups


def differing(curves: list[Curve]) -> list[str]:
    """The settings that have more than one value among the curves that have them."""
    values: dict[str, set[str]] = {}
    for curve in curves:
        for name, value in curve.settings.items():
            values.setdefault(name, set()).add(repr(value))
    return [name for name, seen in values.items() if len(seen) > 1]


def differing_besides_agent(curves: list[Curve]) -> list[str]:
    """Those of them that the agents' names do not explain."""
    foreign = frozenset().union(*(curve.foreign for curve in curves))
    return [name for name in differing(curves) if name in foreign]
