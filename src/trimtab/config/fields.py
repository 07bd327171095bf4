"""How a setting is declared, and how a value from Python, TOML or a flag becomes a checked one."""

import dataclasses
import math
import numbers
import os
import re
import types
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, Union, get_args, get_origin

from trimtab.errors import UsageError

MAX_COUNT = 2_000_000_000  # Counters on the device have 32 bits.
MAX_LAYERS = 32
UNIONS = (types.UnionType, Union)  # The origins of `int | None` and of `Literal[...] | None`.
TEXTS = tuple[str, ...]
_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([km]?)")
_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Default(int):
    """A count that the user did not choose, which Trimtab may therefore fit to the run."""


class Inherited(Default):
    """A default as it was fitted to an earlier seed's run. It is not fitted again."""


class Balanced(float):
    """Updates per step that the user did not choose. A time budget fits them to measured speed."""


def setting(default: Any, help: str, **bounds: float) -> Any:
    """Declare a setting. The bounds are `least`, `above` and `most`."""
    return dataclasses.field(default=default, metadata={"help": help, "bounds": bounds})


def number(default: float | None, help: str, *, zero_is_off: bool = False, **bounds: float) -> Any:
    """Declare a setting that compiled code takes as an input, so that it can change at any time.

    With `zero_is_off`, a zero is compiled in, and the work that it would multiply is left out.
    """
    metadata = {"help": help, "bounds": bounds, "number": True, "zero_is_off": zero_is_off}
    return dataclasses.field(default=default, metadata=metadata)


def parse(name: str, value: Any, kind: Any = int, **bounds: float) -> Any:
    """Return `value` as the type `kind`, within the bounds, or raise an error that names it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in UNIONS:
        if value is None or (isinstance(value, str) and value.lower() == "auto"):
            return None
        return parse(name, value, arguments[0], **bounds)
    if origin is Literal:
        if (word := str(value).strip().lower().replace("-", "_")) not in arguments or not value:
            raise UsageError(f"{name} must be one of {', '.join(arguments)}; got {value!r}.")
        return word
    if kind is str:
        if not (isinstance(value, str) and value.strip()):
            raise UsageError(f"{name} must be a name; got {value!r:.80}.")
        return value.strip()
    if kind == TEXTS:
        return _texts(name, value)
    if origin is tuple:
        items = _items(value)
        if not 1 <= len(items) <= MAX_LAYERS:
            raise UsageError(f"{name} must list 1 to {MAX_LAYERS} numbers; got {len(items)}.")
        return tuple(parse(name, item, arguments[0], **bounds) for item in items)
    if kind is bool:
        if str(value).strip().lower() not in _BOOLEANS:
            raise UsageError(f"{name} must be true or false; got {value!r}.")
        return _BOOLEANS[str(value).strip().lower()]
    if kind is int:
        return _bounded(name, _count(name, value), **{"most": MAX_COUNT, **bounds})
    return _bounded(name, _number(name, value), **bounds)


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return re.split(r"[\s,x]+", value.strip("[](), "))
    return list(value) if hasattr(value, "__iter__") else [value]


def _texts(name: str, value: Any) -> tuple[str, ...]:
    """One name or path, or a list of any length. Text is never split."""
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    texts = tuple(os.fspath(item) if isinstance(item, os.PathLike) else item for item in items)
    if not all(isinstance(text, str) and text for text in texts):
        raise UsageError(f"{name} must be a name, or a list of names; got {value!r:.80}.")
    return texts


def _count(name: str, value: Any) -> int:
    if isinstance(value, Default):
        return value
    text = str(value).strip().lower().replace("_", "")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    if match := _COUNT.fullmatch(text):
        number = Decimal(match[1]) * _MULTIPLIERS[match[2]]
        if number == number.to_integral_value():
            return int(number)
    raise UsageError(f"{name} must be a whole number, such as 256, 200k or 1e6; got {value!r}.")


def _number(name: str, value: Any) -> float:
    if isinstance(value, Balanced):
        return value
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        try:
            number = float(Fraction(value) if isinstance(value, str) and "/" in value else value)
        except (ValueError, ArithmeticError):
            number = math.nan
        if math.isfinite(number):
            return number
    raise UsageError(f"{name} must be a finite number, such as 0.99 or 3e-4; got {value!r}.")


def _bounded(
    name: str,
    value: Any,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
) -> Any:
    if value < least:
        raise UsageError(f"{name} must be at least {least:,}; got {value}.")
    if value <= above:
        raise UsageError(f"{name} must be above {above:,}; got {value}.")
    if value > most:
        raise UsageError(f"{name} must be at most {most:,}; got {value}.")
    return value
