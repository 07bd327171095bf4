"""What a callback can do to the run that called it."""

import contextlib
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from trimtab.envs.batch import Envs, blaming, scalar
from trimtab.errors import Unusable, UsageError
from trimtab.training.engine import Engine

_THE_LOOPS_OWN = ("reset", "step", "close")


class Controls:
    def __init__(self, engine: Engine, envs: Envs):
        self._engine, self._envs = engine, envs
        self.stopping = False
        self._event: Any = None
        self._logged: dict[str, float] = {}
        self._last_calls: dict[str, str] = {}

    @contextlib.contextmanager
    def open_to(self, event: Any) -> Iterator[dict[str, float]]:
        """Enable this event's methods while its callbacks run. Yields the values they log."""
        self._event, self._logged = event, {}
        try:
            yield self._logged
        finally:
            self._event = None

    def _check(self, event: Any, method: str) -> None:
        if event is not self._event:
            raise UsageError(f"event.{method} works only while that event's callbacks run.")

    def set(self, event: Any, settings: Mapping[str, Any]) -> None:
        self._check(event, "set")
        self._engine.set(**settings)

    def log(self, event: Any, name: str, value: Any) -> None:
        self._check(event, "log")
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"event.log takes a name and a number; got the name {name!r:.80}.")
        try:
            event.metrics[name] = self._logged[name] = scalar(value, f"the value of {name!r}")
        except Unusable as error:
            raise UsageError(f"In event.log, {error}.") from None

    def call_envs(self, event: Any, name: str, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
        self._check(event, "call_envs")
        if not isinstance(name, str) or name in _THE_LOOPS_OWN:
            raise UsageError(
                f"call_envs takes the name of a method besides {', '.join(_THE_LOOPS_OWN)}; got "
                f"{name!r:.80}."
            )
        with blaming(self._envs.traits.name, f"in its method {name}"):
            results = self._envs.call(name, args, kwargs)
        named = (f"{key}={reprlib.repr(value)}" for key, value in kwargs.items())
        arguments = ", ".join([*map(reprlib.repr, args), *named])
        if (
            self._last_calls.get(name) != arguments
        ):  # A curriculum may repeat itself at every event.
            self._last_calls[name] = arguments
            change = {"step": event.step, "call_envs": name, "arguments": arguments}
            self._engine.changes.append(change)
        return results
