"""One view of all runs' progress: live in a terminal or a notebook, and else as plain lines."""

import time
from collections.abc import Iterator, Mapping, Sequence

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from trimtab.console import progress_console, say
from trimtab.display.bars import Bars
from trimtab.studies.jobs import Job
from trimtab.studies.units import ENDS, Message
from trimtab.text import printable
from trimtab.training.speedometer import Speedometer, count, time_left

_LINE_SECONDS = 30
_SPEED_SECONDS = 120
_MOST_ROWS = 16


def title(job: Job) -> str:
    return printable(f"{job.agent_label} on {job.env_label}, seed {job.seed}")


class Board:
    def __init__(
        self,
        jobs: Sequence[Job],
        steps: Mapping[str, int],
        done: int,
        shown: bool,
        total: int | None = None,
    ):
        """`jobs` are those still to do, with the `steps` that they have taken so far. If
        `total` is given, further jobs are added as they start."""
        self._jobs = {job.folder: job for job in jobs}
        self._steps, self._total = dict(steps), total or len(jobs) + done
        self._ended = dict.fromkeys(ENDS, 0) | {"finished": done}
        self._running: dict[str, str] = {}  # The latest result of each running job.
        self._seconds: dict[str, float] = {}
        self._taken = 0
        self._speedometer = Speedometer(_SPEED_SECONDS)
        self._next_line = time.monotonic() + _LINE_SECONDS
        self._console = progress_console(shown)
        self._warned: set[str] = set()
        self._live: Live | None = None
        self._cell = Bars() if shown and self._console.is_jupyter else None
        if self._console.is_terminal and shown:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()

    def note(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def add(self, job: Job, step: int) -> None:
        self._jobs[job.folder], self._steps[job.folder] = job, step

    def refused(self, name: str, cause: str | None) -> None:
        self._ended["failed"] += 1
        self.note(printable(f"Refused: {name}: {cause}"))

    def take(self, message: Message) -> None:
        folder, kind, content = message
        name = "" if kind == "warning" else title(self._jobs[folder])  # Its run may have ended.
        if kind == "started":
            self._running[folder] = ""
        elif kind == "progress":
            if not self._taken:  # Leave the first start-up out of the speed.
                self._speedometer = Speedometer(_SPEED_SECONDS)
            self._taken += max(0, content[0] - self._steps[folder])
            self._steps[folder], self._running[folder], self._seconds[folder] = content
        elif kind == "warning" and content not in self._warned:
            self._warned.add(content)
            say(f"Warning: {printable(content)}")
        elif kind == "retried":
            self._running.pop(folder, None)
            self.note(f"Going back to the last checkpoint: {name}: {content}")
        elif kind in ENDS:
            said = content or self._running.get(folder)
            self._running.pop(folder, None)
            self._ended[kind] += 1
            del self._jobs[folder]
            self.note(f"{kind.capitalize()}: {name}{f': {said}' if said else ''}")
        self._draw(force=kind != "progress")

    def _draw(self, force: bool) -> None:
        if not (self._speedometer.is_due() or force):
            return
        now, summary = time.monotonic(), self._summary(self._speedometer.read(self._taken))
        if self._live:
            self._live.update(self._table(summary), refresh=True)
        elif self._cell:
            rows = [(share, "  ".join(texts)) for share, *texts in self._rows()]
            self._cell.show([*rows, (sum(self._ended.values()) / self._total, summary)])
        elif now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self.note(summary)

    def _summary(self, speed: float) -> str:
        done = self._ended["finished"] + self._ended["stopped"]
        parts = [f"{done}/{self._total} runs", f"{len(self._running)} running"]
        if self._ended["failed"]:
            parts.append(f"{self._ended['failed']} failed")
        if speed > 0 and self._speedometer.steady:
            parts.append(f"{speed:,.0f} steps/s")
            if sum(self._ended.values()) + len(self._jobs) == self._total:
                parts.append(time_left(sum(self._left(job, speed) for job in self._jobs.values())))
        return "  ".join(parts)

    def _left(self, job: Job, speed: float) -> float:
        """The seconds that this job adds to the study's remaining time."""
        by_steps = max(0, job.steps - self._steps[job.folder]) / speed
        if not job.seconds:
            return by_steps
        own = max(0, job.seconds - self._seconds.get(job.folder, 0))
        return min(by_steps, own / max(1, len(self._running)))

    def _table(self, summary: str) -> Table:
        table = Table(
            box=None, show_header=False, caption=Text(summary), caption_justify="left", min_width=64
        )
        for share, name, steps, latest in self._rows():
            table.add_row(Text(name), ProgressBar(1, share, width=12), steps, Text(latest))
        return table

    def _rows(self) -> Iterator[tuple[float, str, str, str]]:
        for folder, latest in list(self._running.items())[:_MOST_ROWS]:
            job, step = self._jobs[folder], self._steps[folder]
            spent = self._seconds.get(folder, 0) / job.seconds if job.seconds else 0
            yield max(spent, step / job.steps), title(job), count(step, job.steps), latest

    def close(self) -> None:
        if self._live:
            self._live.stop()
