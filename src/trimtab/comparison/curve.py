"""One seed's learning curve, wherever it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.types import Series

NO_POINTS: Series = np.zeros(0), np.zeros(0)
# Settings that change neither what is learned nor how it is scored.
NEUTRAL = frozenset(
    {"checkpoint_every", "diagnostics_every", "eval_every", "eval_num_envs", "log_every"}
    | {"kernels", "num_workers", "replayable", "value_bias", "value_bias_samples", "worker_timeout"}
    | {"metric", "lower_is_better"}
)


@dataclass(frozen=True, eq=False)
class Curve:
    agent: str
    env: str
    seed: str
    origin: str  # The folder or the file.
    steps: np.ndarray  # Rising.
    returns: np.ndarray  # Or the metric that takes their place; see `judging`.
    wall_times: np.ndarray | None = None
    status: str = "finished"  # Or diverged, failed or unfinished.
    error: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # All but those in `NEUTRAL`.
    foreign: frozenset[str] = frozenset()  # The settings that the agent's name does not explain.
    diagnostics: dict[str, Series] = field(default_factory=dict)
    short: bool = False  # It counts as unfinished only because its agent's other seeds ran longer.
    task: str | None = None  # Where it was evaluated, with the arguments. A CSV file does not say.
    named_env: bool = False  # Whether `env` is a label from a study or from the user.
    budget: float | None = None  # Its time budget in seconds, unless something else ended the run.
    machine: str | None = None
    edition: int | None = None  # The edition of its preset.
    metrics: dict[str, Series] = field(default_factory=dict)  # Its evaluations' other columns.
    played: str | None = "evaluation"  # The kind of episodes, or "training". None if unknown.
    folder: Path | None = None  # Set only for a Trimtab run.
    arguments: dict[str, Any] = field(
        default_factory=dict
    )  # The arguments of the environment that it trained on.

    @property
    def counts(self) -> bool:
        """Whether it gets a score. Leaving out a seed that diverged would flatter its agent."""
        return self.status in ("finished", "diverged") and len(self.steps) > 0


def grouped(curves: list[Curve]) -> dict[str, dict[str, list[Curve]]]:
    """Group curves by environment and then by agent, both in order of first appearance."""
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
    """The `differing` settings that the agents' names do not explain."""
    foreign = frozenset().union(*(curve.foreign for curve in curves))
    return [name for name in differing(curves) if name in foreign]
