"""The recent speed and the time left, for one run's progress or a whole study's."""

import datetime
import time
from collections import deque

from trimtab.config.budget import UNLIMITED

_READING_SECONDS = 0.25
_UNSTEADY_READINGS = 4  # The first few readings include compilation.


class Speedometer:
    def __init__(self, seconds: float, steps: int = 0):
        """Speed is taken over the last `seconds`, so that a quick warm-up soon drops out."""
        self._seconds, self._marks = seconds, deque([(time.monotonic(), steps)])
        self._readings = 0

    @property
    def steady(self) -> bool:
        """Whether the speed is fit to predict from."""
        return self._readings >= 2 * _UNSTEADY_READINGS

    def is_due(self) -> bool:
        return time.monotonic() - self._marks[-1][0] >= _READING_SECONDS

    def read(self, steps: int) -> float:
        """Steps per second, given the steps so far."""
        now, marks = time.monotonic(), self._marks
        marks.append((now, steps))
        self._readings += 1
        if _UNSTEADY_READINGS < self._readings <= 2 * _UNSTEADY_READINGS and len(marks) > 2:
            marks.popleft()
        while len(marks) > 2 and now - marks[0][0] > self._seconds:
            marks.popleft()
        return (steps - marks[0][1]) / max(now - marks[0][0], _READING_SECONDS)


def count(step: int, steps: int) -> str:
    return f"{step:,} steps" if steps == UNLIMITED else f"{step:,}/{steps:,}"


def time_left(seconds: float) -> str:
    return f"{datetime.timedelta(seconds=round(max(0, seconds)))} left"
