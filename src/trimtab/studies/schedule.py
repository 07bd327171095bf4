"""Hands units to a runner's slots as they become free."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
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
    runner: Runner, slots: int, units: Sequence[Unit], take: Callable[[Message], None]
) -> None:
    """`take` gets every message, on this thread. A signal stops the units, and is then raised."""
    waiting = deque(units)
    inbox: queue.SimpleQueue[Message | Exception | None] = queue.SimpleQueue()
    starting = threading.Lock()  # So that no unit starts unseen by `stop`.

    def work(slot: int) -> None:
        try:
            while True:
                with starting:
                    if not waiting:
                        break
                    messages = runner.run(waiting.popleft(), slot)
                for message in messages:
                    inbox.put(message)
            inbox.put(None)
        except Exception as error:
            inbox.put(error)

    def stop() -> None:
        with starting:
            waiting.clear()
            runner.stop()

    busy, stopping = min(slots, len(units)), False
    with signals.listening() as listener:
        listener.reclaim()
        listener.waiting_for = "the runs to end their steps and save"
        for slot in range(busy):
            threading.Thread(target=work, args=(slot,), daemon=True).start()
        try:
            while busy:
                items = []
                with contextlib.suppress(queue.Empty):
                    items.append(inbox.get(timeout=_POLL_SECONDS))
                if listener.signalled and not stopping:
                    stopping = True
                    stop()
                for item in items:
                    if isinstance(item, Exception):
                        raise item
                    if item is None:
                        busy -= 1
                    elif stopping and item.kind == "failed":
                        # A process that is still starting dies of the signal.
                        take(Message(item.folder, "interrupted"))
                    else:
                        take(item)
        except BaseException:
            stop()
            raise
