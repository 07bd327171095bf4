"""When a run with a time budget evaluates, and when it must stop training to end on time."""

import time
from collections.abc import Callable

_EVALUATIONS = 10  # The most evaluations that a time budget schedules.
_EVALUATION_SHARE = 0.04  # The share of the time for all evaluations but the last.
_WARM_UP_SHARE = 0.1
_MOST_RESERVED = 0.5
_CLOSING_SECONDS = 0.3  # For the last policy and record, and for closing the environments.


class Deadline:
    def __init__(self, seconds: float, elapsed: Callable[[], float]):
        self.seconds, self._elapsed = seconds, elapsed
        self.cutoff = float("inf")  # When training stops, by `time.perf_counter`.
        self.reserve = 0.0  # The seconds that the end of the run is expected to take.
        self._evaluating = 0.0

    def expect(self, seconds: float) -> None:
        """Reserve this many seconds for the last updates, evaluation and save."""
        self.reserve = seconds + _CLOSING_SECONDS
        self.cutoff = time.perf_counter() + self._for_training - self._elapsed()

    @property
    def _for_training(self) -> float:
        return self.seconds - min(self.reserve, _MOST_RESERVED * self.seconds)

    @property
    def passed(self) -> bool:
        return time.perf_counter() >= self.cutoff

    def spent(self) -> float:
        """The share of the time for training that is gone."""
        return min(1.0, self._elapsed() / self._for_training)

    @property
    def warm_up_is_over(self) -> bool:
        return self._elapsed() > _WARM_UP_SHARE * self.seconds

    def evaluation_is_due(self, last_at: float, takes: float) -> bool:
        """One is due at each tenth of the time, unless evaluations are over their share of it."""
        now, period = self._elapsed(), self.seconds / _EVALUATIONS
        affordable = self._evaluating + takes / 2 <= _EVALUATION_SHARE * now
        return now // period > last_at // period and affordable

    def has_room_for(self, seconds: float) -> bool:
        return time.perf_counter() + seconds < self.cutoff

    def evaluated(self, seconds: float) -> None:
        self._evaluating += seconds

    def resumed(self) -> None:
        """Evaluations before a resume are taken to have used their share."""
        self._evaluating = _EVALUATION_SHARE * self._elapsed()
