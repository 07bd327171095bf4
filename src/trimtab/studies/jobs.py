"""One run of a study."""

import math
from dataclasses import dataclass, field
from typing import Any

from trimtab.config.common import Config
from trimtab.errors import UsageError

ENV_ARGUMENTS = ("env_kwargs", "eval_env", "eval_env_kwargs")
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    folder: str  # Relative to the study's folder.
    config: Config
    env: str
    seed: int
    steps: int
    options: dict[str, Any] = field(default_factory=dict)  # More arguments of `train`.
    labels: dict[str, Any] | None = None  # `agent`, `env`, and the settings `varied` on purpose.
    modules: tuple[str, ...] = ()  # The modules that register its environments.
    overwrite: bool = False  # Its folder holds a run that it is to replace.
    seconds: float | None = None  # Its time budget.
    edition: int | None = None  # Its preset's edition, if it must match seeds that already exist.
    thresholds: tuple[tuple[float, float], ...] = ()  # Budget fractions, and the scores needed.

    @property
    def agent_label(self) -> str:
        return self.labels["agent"] if self.labels else self.config.name

    @property
    def env_label(self) -> str:
        return self.labels["env"] if self.labels else self.env


def check_count(*factors: int) -> None:
    if (runs := math.prod(factors)) > MAX_RUNS:
        raise UsageError(f"That makes {runs:,} runs, and a study may have {MAX_RUNS:,}.")
