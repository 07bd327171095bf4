"""Progress on standard error: a live bar in a terminal, occasional plain lines elsewhere."""

import time
from collections.abc import Callable

from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from trimtab.console import progress_console
from trimtab.text import as_return
from trimtab.training.speedometer import Speedometer, time_left

_LINE_SECONDS = 15
_SPEED_SECONDS = 30


class Progress:
    def __init__(
        self, steps: int, shown: bool, listener: Callable[[int, float | None], None] | None = None
    ):
        self._steps, self._listener = steps, listener
        self._console = progress_console(shown)
        self._next_line = time.monotonic() + _LINE_SECONDS
        self._bar: Bar | None = None
        self.latest_return: float | None = None

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def start(self, step: int) -> None:
        self._speedometer = Speedometer(_SPEED_SECONDS, step)
        if self._console.is_terminal and not self._console.quiet:
            columns = (BarColumn(bar_width=12), TextColumn("{task.description}"))
            self._bar = Bar(
                *columns, console=self._console, auto_refresh=False, redirect_stdout=False
            )
            self._task = self._bar.add_task("compiling", total=self._steps, completed=step)
            self._bar.start()

    def update(self, step: int, *, last: bool = False) -> None:
        if not (self._speedometer.is_due() or last):
            return
        if self._listener:
            self._listener(step, self.latest_return)
        now, speed = time.monotonic(), self._speedometer.read(step)
        parts = [f"{step:,}/{self._steps:,}", f"{speed:,.0f} steps/s"]
        if self.latest_return is not None:
            parts.append(f"return {as_return(self.latest_return)}")
        if speed > 0 and self._speedometer.steady and not last:
            parts.append(time_left(self._steps - step, speed))
        if self._bar:
            self._bar.update(self._task, completed=step, description="  ".join(parts), refresh=True)
        elif last or now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self.note("  ".join(parts))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
