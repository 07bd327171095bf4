"""What a study needs from the run that one of its processes trains."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Link:
    """A seed's line to the process that trains its whole group as one program."""

    seeds: tuple[int, ...]
    device: str
    send: Callable[[tuple[Any, ...]], None]
    """The name of a method of `Group`, and its arguments after the lane."""
    receive: Callable[[], Any]


@dataclass(frozen=True)
class Supervisor:
    labels: dict[str, Any] | None
    """For run.json: what the study calls this run."""
    progressed: Callable[[int, float | None], None]
    """Takes the step and the latest return, a few times a second."""
    saved: Callable[[bool], None]
    """Called after each checkpoint, while the run folder is at rest. It takes whether the run has
    shown that it works, and so may replace another."""
    link: Link | None = None


# Not an argument of `train` and `resume`, since their arguments are public for good.
SUPERVISOR: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)
