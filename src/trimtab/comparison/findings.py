"""What a comparison finds. The field names are the keys of its JSON, and so are public."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Score:
    env: str
    agent: str
    step: int
    seeds: int
    diverged: int
    mean: float
    std: float | None  # Like the interval, it needs two seeds.
    low: float | None
    high: float | None
    by_seed: dict[str, float]
    time: float | None = None  # Seconds, if runs were compared by time. `step` is then a median.


@dataclass
class Test:
    env: str
    agent: str
    other: str
    difference: float  # The agent's mean less the other's.
    low: float | None = None
    high: float | None = None
    t: float | None = None
    degrees: float | None = None
    p: float | None = None
    p_holm: float | None = None
    significant: bool = False
    detectable: float | None = None
    seeds_needed: int | None = None
    verdict: str = ""


@dataclass(frozen=True)
class Aggregate:
    """An agent's interquartile mean, or its probability of improvement over another."""

    agent: str
    other: str | None
    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Flagged:
    env: str
    agent: str
    seed: str
    status: str
    counted: bool
    cause: str | None
    origin: str


@dataclass
class Findings:
    score: str
    baseline: str | None
    scores: list[Score] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    ranges_from: str | None = None  # "user" or "runs".
    iqm: list[Aggregate] = field(default_factory=list)
    improvement: list[Aggregate] = field(default_factory=list)
    flagged: list[Flagged] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    metric: str = "return"
    lower_is_better: bool = False

    def leads(self, test: Test) -> bool:
        """Whether `test.agent` is ahead of `test.other`."""
        return test.difference < 0 if self.lower_is_better else test.difference > 0
