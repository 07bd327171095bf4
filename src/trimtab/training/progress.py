"""A run's progress: a live bar in a terminal or a notebook, occasional plain lines elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from trimtab import backend
from trimtab.console import progress_console
from trimtab.display.bars import Bars
from trimtab.training.speedometer import Speedometer, count, time_left

_LINE_SECONDS = 15
_SPEED_SECONDS = 30


class Progress:
    def __init__(self, steps: int, seconds: float | None, shown: bool, supervisor: Any = None):
        self._steps, self._seconds, self._supervisor = steps, seconds, supervisor
        self._console = progress_console(shown, supervisor and supervisor.log)
        self._next_line = time.monotonic() + _LINE_SECONDS
        self._bar: Bar | None = None
        self._text, self._compiling = "starting", False
        self._cell = Bars() if shown and self._console.is_jupyter else None
        self.latest = ""  # The latest result.

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        if self._console.quiet or not self._console.is_terminal:
            yield
            return
        columns = (BarColumn(bar_width=12), TextColumn("{task.description}"))
        self._bar = Bar(*columns, console=self._console, auto_refresh=False, redirect_stdout=False)
        self._bar.live.transient = True  # Until `start`: a run that is refused leaves no bar.
        self._task = self._bar.add_task(self._text, total=self._steps)
        with self._bar, backend.watching_compilation(self._show_compiling):
            yield

    def _show_compiling(self, compiling: bool) -> None:
        self._compiling = compiling
        self._draw()

    def _draw(self, step: int | None = None) -> None:
        if step is not None and self._seconds:
            step = max(step, round(self._steps * self._elapsed() / self._seconds))
        if self._cell and step is not None:
            self._cell.show([(step / self._steps, self._text)])
        if self._bar:
            text = f"{self._text.partition('  ')[0]}  compiling" if self._compiling else self._text
            self._bar.update(self._task, completed=step, description=text, refresh=True)

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def start(self, step: int, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._speedometer, self._text = Speedometer(_SPEED_SECONDS, step), count(step, self._steps)
        if self._bar:
            self._bar.live.transient = False
        self._draw(step)

    def update(self, step: int, *, last: bool = False) -> None:
        if not (self._speedometer.is_due() or last):
            return
        if self._supervisor:
            self._supervisor.progressed(step, self.latest, self._elapsed())
        now, speed = time.monotonic(), self._speedometer.read(step)
        fields = [count(step, self._steps), f"{speed:,.0f} steps/s"]
        fields += [self.latest] * bool(self.latest)
        left = [self._seconds - self._elapsed()] if self._seconds else []
        if speed > 0 and self._speedometer.steady:
            left.append((self._steps - step) / speed)
        if left and not last:
            fields.append(time_left(min(left)))
        self._text = "  ".join(fields)
        self._draw(step)
        if not (self._bar or self._cell) and (last or now >= self._next_line):
            self._next_line = now + _LINE_SECONDS
            self.note(self._text)
