"""Ends a child process whose parent is gone, even if its own work hangs."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable


def exit_after(wait: Callable[[], object], grace: float = 0) -> None:
    """Exit `grace` seconds after `wait` returns, without cleaning up."""

    def watch() -> None:
        wait()
        time.sleep(grace)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def exit_with_parent(grace: float = 0) -> None:
    """For a process that `multiprocessing` started."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    exit_after(parent.join, grace)
