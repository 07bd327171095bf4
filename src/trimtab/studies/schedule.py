"""Hands units to a runner's slots as they become free."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from trimtab import signals
from trimtab.studies.units import Message, Unit

_POLL_SECONDS = 0.2


class Runner(Protocol):
    on_gpu: bool

    def open(self, grouped: bool) -> int:
        """The number of units that it can run at once."""

    def run(self, unit: Unit, slot: int) -> Iterator[Message]: ...

    def stop(self) -> None:
        """Ask the running units to end soon."""

    def close(self) -> None: ...


def run_all(
    runner: Runner, slots: int, units: Iterable[Unit], take: Callable[[Message], None]
) -> None:
    """`take` gets every message, on this thread. A signal stops the units, and is then raised.

    A unit is asked for only when a slot is free, so it may depend on the messages so far.
    """
    waiting = iter(units)
    inbox: queue.SimpleQueue[Message | Exception | int] = queue.SimpleQueue()  # Or a free slot.

    def listen(messages: Iterator[Message], slot: int) -> None:
        try:
            for message in messages:
                inbox.put(message)
            inbox.put(slot)
        except Exception as error:
            inbox.put(error)

    def start(slot: int) -> bool:
        if listener.signalled or (unit := next(waiting, None)) is None:
            return False
        threading.Thread(target=listen, args=(runner.run(unit, slot), slot), daemon=True).start()
        return True

    stopping = False
    with signals.listening() as listener:
        listener.reclaim()
        listener.waiting_for = "the runs to end their steps and save"
        try:
            busy = sum(map(start, range(slots)))
            while busy:
                item = None
                with contextlib.suppress(queue.Empty):
                    item = inbox.get(timeout=_POLL_SECONDS)
                if listener.signalled and not stopping:
                    stopping = True
                    runner.stop()
                if isinstance(item, Exception):
                    raise item
                if isinstance(item, int):
                    busy -= not start(item)
                elif item and stopping and item.kind == "failed":
                    # A process that is still starting dies of the signal.
                    take(Message(item.folder, "interrupted"))
                elif item:
                    take(item)
        except BaseException:
            runner.stop()
            raise
