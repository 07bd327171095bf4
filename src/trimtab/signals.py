"""Handles Ctrl-C, SIGTERM and SIGHUP. A signal is never lost, even if its exception is caught.

Within `listening`, a signal is raised at once, or just after the import in which it fell. Where
there is work to save it is deferred, and the work calls `check` when it can stop. Either way it is
raised again at the end of `listening`.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from trimtab.console import say

_HANG_UP = getattr(signal, "SIGHUP", None)
_FROM_A_TERMINAL = [number for number in (signal.SIGINT, _HANG_UP) if number]
_ECHO_SECONDS = 0.25  # `timeout` and schedulers signal a process, and then its whole group.
_SILENT_SECONDS = 1.0
_GRACE_SECONDS = 3.0
_RETRY_SECONDS = 0.02


class Interrupted(BaseException):
    """Raised by `check`, at a point where a run can be saved."""


class Listener:
    def __init__(self, patient: bool = False):
        self.number: int | None = None  # The number of the first signal.
        self.waiting_for: str | None = None
        """What a signal must wait for, in words. If this is None, a signal is raised at once."""
        self._patient, self._pid, self._since = patient, os.getpid(), 0.0
        self._imports = _imports_in(sys._getframe())  # A script may train while it is imported.
        self._raised: BaseException | None = None
        self._retrying = False
        self._heard: int | None = None  # The first signal, whichever handler got it.
        self._others: dict[int, Any] = {}  # For each of our signals, a library's own handler.

    @property
    def signalled(self) -> bool:
        return self.number is not None

    def check(self) -> None:
        if self.signalled:
            raise Interrupted

    def reclaim(self) -> None:
        """Take the signals back from Ray or ROS, whose own handlers are then called by ours."""
        for number in self._others:
            if (other := signal.getsignal(number)) != self._handle:
                self._others[number] = other
                signal.signal(number, self._handle)
                if number == self._heard and not self.signalled:
                    self.number, self._since = number, time.monotonic()
        self.check()

    def exception(self) -> BaseException:
        """The exception that stands for the signal: `KeyboardInterrupt` or `SystemExit`."""
        assert self.number is not None
        if self.number == signal.SIGINT:
            return KeyboardInterrupt()
        return SystemExit(128 + self.number)

    def _insists(self, number: int, since: float) -> bool:
        """Whether a repeated signal should stop the process now, without waiting for the save."""
        later = time.monotonic() - since > _ECHO_SECONDS
        return number == signal.SIGINT or (number == signal.SIGTERM and later and not self._patient)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        retrying, self._retrying = self._retrying, False
        insisting = self.signalled and not retrying and self._insists(number, self._since)
        if not self.signalled:
            self.number, self._since = number, time.monotonic()
            if callable(other := self._others.get(number)):
                with contextlib.suppress(KeyboardInterrupt, SystemExit):
                    other(number, frame)
        if os.getpid() != self._pid and not (insisting and number == signal.SIGINT):
            return  # A vector environment's forked workers inherit this, and must outlive the save.
        # An extension module that is interrupted while it loads may swallow that, or crash.
        importing = _imports_in(frame) > self._imports
        if insisting or not (self.waiting_for or self._raised or importing):
            self._raised = self.exception()
            raise self._raised

    def _watch(self, arrivals: socket.socket) -> None:
        """Runs on its own thread, since Python runs no handler while the main one is stuck in C."""
        if not (numbers := _next_signals(arrivals, None)):
            return
        first, since, said, deadline = numbers.pop(0), time.monotonic(), self._patient, None
        self._heard = first
        main, retried = threading.main_thread().ident or 0, False
        while (numbers := _next_signals(arrivals, _RETRY_SECONDS)) is not None:
            if retried and first in numbers:
                numbers.remove(first)
                retried = False
            now = time.monotonic()
            if signal.SIGTERM in numbers and self._insists(signal.SIGTERM, since):
                deadline = deadline or now + _GRACE_SECONDS
            if deadline and now > deadline:
                os._exit(128 + first)
            if not said and now - since > _SILENT_SECONDS and (self.waiting_for or not self.number):
                said = True
                say(_waiting(first, self.waiting_for, sys._current_frames()[main]))
            if self.number and not (self.waiting_for or self._raised or retried):
                self._retrying = retried = True
                signal.pthread_kill(main, first) if _HANG_UP else signal.raise_signal(first)

    @contextlib.contextmanager
    def _installed(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if _HANG_UP and signal.getsignal(_HANG_UP) != signal.SIG_IGN:  # As `nohup` leaves it.
            numbers.append(_HANG_UP)
        arrivals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        watcher = threading.Thread(target=self._watch, args=(arrivals,), daemon=True)
        hook = sys.unraisablehook

        def swallowed(unraisable: Any) -> None:
            """Python drops what is raised in `__del__` or in a garbage collector's callback."""
            if unraisable.exc_value is self._raised:
                self._raised = None
            else:
                hook(unraisable)

        self.waiting_for = "start-up"  # Defer signals until the `finally` below can clean up.
        before = {number: signal.getsignal(number) for number in numbers}
        descriptor = signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        self._others = dict.fromkeys(numbers)
        for number in numbers:
            signal.signal(number, self._handle)
        sys.unraisablehook = swallowed
        watcher.start()
        try:
            self.waiting_for = None
            yield
        finally:
            self.waiting_for = "the end"
            sys.unraisablehook = hook
            signal.set_wakeup_fd(descriptor)
            wakeup.shutdown(socket.SHUT_WR)
            watcher.join()
            wakeup.close()
            arrivals.close()
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


_active: list[Listener] = []  # At most one, which all calls on the main thread share.


@contextlib.contextmanager
def listening(*, patient: bool = False) -> Iterator[Listener]:
    """Handle signals inside the block.

    A `patient` process ignores a repeated SIGTERM: the study's leader forwards that signal, and
    decides when to stop waiting.
    """
    if threading.current_thread() is not threading.main_thread():
        yield Listener()  # Python lets only the main thread handle signals.
        return
    listener = _active[0] if _active else Listener(patient)
    before = listener.waiting_for
    try:
        with contextlib.ExitStack() as stack:
            if _active:
                stack.callback(setattr, listener, "waiting_for", before)
            else:
                _active.append(listener)
                stack.callback(_active.clear)
                stack.enter_context(listener._installed())
            yield listener
    except (KeyboardInterrupt, SystemExit) as stop:
        listener.number = listener.number or listener._heard
        if not listener.signalled or stop.args == listener.exception().args:
            raise
    except BaseException as error:
        if not listener.signalled:
            raise
        listener._raised = listener.exception()
        raise listener._raised from None if isinstance(error, Interrupted) else error
    if listener.signalled and not before:  # Otherwise the call around this one has work to save.
        listener._raised = listener.exception()
        raise listener._raised


@contextlib.contextmanager
def blocked() -> Iterator[None]:
    """A process started inside this block gets no SIGINT or SIGHUP until it calls `unblock`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_A_TERMINAL) if _HANG_UP else None
    try:
        yield
    finally:
        if before is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock() -> None:
    if _HANG_UP:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FROM_A_TERMINAL)


def ignore() -> None:
    """Ignore signals, which reach the whole group, in a child that its parent needs for saving."""
    for number in (*_FROM_A_TERMINAL, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    unblock()


def _next_signals(arrivals: socket.socket, timeout: float | None) -> list[int] | None:
    """The handled signals that arrive within `timeout`, or None once listening has ended."""
    while True:
        arrivals.settimeout(timeout)
        try:
            if not (received := arrivals.recv(64)):
                return None
        except TimeoutError:
            return []
        numbers = [number for number in received if number in (*_FROM_A_TERMINAL, signal.SIGTERM)]
        if numbers or timeout:
            return numbers


def _imports_in(frame: FrameType | None) -> int:
    frames = traceback.walk_stack(frame) if frame else ()
    return sum(one.f_code.co_name == "_find_and_load" for one, _ in frames)


def _waiting(number: int, what: str | None, frame: FrameType) -> str:
    where = (
        f"{frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno})"
    )
    again = "Ctrl-C" if number == signal.SIGINT else "SIGTERM"
    return f"Waiting for {what or 'a call to return'}; now in {where}. Another {again} ends it."


def _leave_the_wakeup() -> None:
    """Detach a forked child from the wakeup socket, or its signals would count as the parent's."""
    if _active:
        signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_wakeup)
