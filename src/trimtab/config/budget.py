"""How long a run is: a number of steps, a time, or whichever ends first."""

import datetime
import numbers
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.config.fields import MAX_COUNT, parse
from trimtab.errors import UsageError

BUDGET = ("steps", "time")
DEFAULT_STEPS = 1_000_000
UNLIMITED = MAX_COUNT  # The step limit of a run that has only a time budget.
_LONGEST = 365 * 86_400
_NUMBER = r"\d+\.?\d*|\.\d+"
_UNITS = {"d(?:ays?)?": 86_400, "h(?:(?:ou)?rs?)?": 3_600, "m(?:in(?:ute)?s?)?": 60}
_UNITS["s(?:ec(?:ond)?s?)?"] = 1
_DURATION = re.compile("".join(rf"(?:({_NUMBER})\s*{unit}\s*)?" for unit in _UNITS))


@dataclass(frozen=True)
class Stopwatch:
    """A `time` as the user gave it, and the moment from which it counts."""

    time: Any
    started: float = field(default_factory=lambda: time.perf_counter())


def parse_time(value: Any) -> float:
    """Seconds."""
    seconds, text = None, str(value).strip().lower()
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        seconds = parse("time", value, float)
    elif isinstance(value, str) and re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif isinstance(value, str) and text and (match := _DURATION.fullmatch(text)):
        parts = zip(match.groups(), _UNITS.values(), strict=True)
        seconds = sum(float(count or 0) * size for count, size in parts)
    if seconds is None:
        raise UsageError(
            f"time must be seconds, or a duration such as 90s, 5m or 1h30m; got {value!r:.80}."
        )
    if not 0 < seconds <= _LONGEST:
        raise UsageError(f"time must be above zero, and a year at most; got {value!r:.80}.")
    return seconds


def parse_budget(steps: Any, time: Any, default: int = DEFAULT_STEPS) -> tuple[int, float | None]:
    """Return the steps and the seconds. Either argument is None if the user left it out."""
    seconds = None if time is None else parse_time(time)
    if steps is None:
        return UNLIMITED if seconds else default, seconds
    return parse("steps", steps, least=1), seconds


def has_used(record: Mapping[str, Any], seconds: float | None) -> bool:
    """Whether a finished run ended on its time budget, and `seconds` does not extend that."""
    return bool(seconds and record["step"] < record["steps"] and seconds <= (record["time"] or 0))


def overlaid(*tables: Mapping[str, Any]) -> dict[str, Any]:
    """Merge tables, later over earlier. A table with steps or a time replaces the whole budget."""
    merged: dict[str, Any] = {}
    for table in tables:
        if any(name in table for name in BUDGET):
            merged = {name: merged[name] for name in merged if name not in BUDGET}
        merged |= table
    return merged


def as_duration(seconds: float) -> str:
    """Format seconds as a duration that `parse_time` reads, such as 1h30m."""
    minutes, rest = divmod(round(seconds, 1 if seconds < 10 else None), 60)
    parts = {"h": minutes // 60, "m": minutes % 60, "s": rest}
    return "".join(f"{count:g}{unit}" for unit, count in parts.items() if count) or "0s"


def describe_budget(steps: int, seconds: float | None) -> str:
    limits = [f"{steps:,}"] * (steps != UNLIMITED or not seconds)
    return " or ".join([*limits, as_duration(seconds)] if seconds else limits)
