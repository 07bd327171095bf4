"""How many updates are due after a learner's steps, and the factor on the learning rates."""

import time
from collections import deque
from collections.abc import Callable
from statistics import median

from trimtab.config.common import Config

# The updates per step that balancing chooses between. With fewer, replay is overwritten before it
# is read. With more, `sprint`'s networks overfit what little there is.
FEWEST_UPDATES, MOST_UPDATES = 1 / 32, 1.0
# A run's first steps get more updates. A policy that hardly changes within its first episodes
# fills the replay with one posture, and learns to move in that: HalfCheetah runs on its nose.
EARLY_STEPS, FEWEST_EARLY_UPDATES = 24_000, 1 / 4
_BLOCKS = 5  # A median over this many blocks ignores a compilation, an evaluation or a save.


class Pacing:
    """Goes by step counts alone, unless a time budget sets `spent` and `balances`."""

    def __init__(self) -> None:
        self.spent: Callable[[], float] = lambda: 0.0  # The share of the training time used.
        self.balances = False
        self._per_step: deque[float] = deque(maxlen=_BLOCKS)  # All three hold seconds.
        self._per_update: deque[float] = deque(maxlen=_BLOCKS)
        self._per_job: deque[float] = deque(maxlen=_BLOCKS)
        self._collecting_since = time.perf_counter()

    def pace(self, config: Config, step: int) -> float:
        return config._pace(step, self.spent())

    def updates(self, config: Config, start: int, step: int) -> int:
        """The updates due after a block. With `balances`, they take as long as collecting does."""
        due = config._updates_between(start, step)
        if not self.balances or step == start:
            return due
        self._per_step.append((time.perf_counter() - self._collecting_since) / (step - start))
        if not due or len(self._per_update) < 2:
            return due
        # The first job's time includes compilation.
        per_update = median(self._per_update) if len(self._per_update) > 2 else self._per_update[1]
        ratio = median(self._per_step) / per_update
        fewest = FEWEST_EARLY_UPDATES if step <= EARLY_STEPS else FEWEST_UPDATES
        return max(1, round((step - start) * min(max(ratio, fewest), MOST_UPDATES)))

    def collecting(self) -> None:
        self._collecting_since = time.perf_counter()

    def learned(self, updates: int, seconds: float) -> None:
        if updates:
            self._per_update.append(seconds / updates)
            self._per_job.append(seconds)

    @property
    def job_seconds(self) -> float:
        """The seconds that a block's updates take; 0 until the median can exclude compilation."""
        return median(self._per_job) if len(self._per_job) > 2 else 0.0
