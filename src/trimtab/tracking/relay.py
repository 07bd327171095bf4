"""The process that talks to a tracker. It reads JSON lines: the run, its metrics and its status."""

import contextlib
import json
import os
import queue
import sys
import time
from pathlib import Path
from typing import Any

from trimtab import signals
from trimtab.orphans import exit_after
from trimtab.tracking.clients import CLIENTS, Client

_SEND_SECONDS, _RETRY_SECONDS, _ORPHAN_SECONDS = 2, 15, 30
_MOST_KEPT = 200_000  # Rows, while the tracker is down.
_LONGEST_ERROR = 300


def main() -> None:
    signals.ignore()  # The run has yet to save, and to say how it ended.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Keep what clients print out of the replies.
    inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def read() -> None:
        with contextlib.suppress(ValueError):
            for line in sys.stdin:
                inbox.put(json.loads(line))
        inbox.put({"status": "interrupted", "files": None})  # The run was killed.

    def reply(**content: str) -> None:
        with contextlib.suppress(OSError):
            print(json.dumps(content), file=replies, flush=True)

    exit_after(read, _ORPHAN_SECONDS)
    entry, rows = inbox.get(), list[dict[str, Any]]()
    client: Client | None = None
    pause, failed, end = 0, False, None
    while end is None:
        end = _collect(inbox, rows, pause)
        del rows[:-_MOST_KEPT]
        try:
            if client is None:
                client = CLIENTS[sys.argv[1]](entry)
                reply(where=client.where)
            client.log(rows)
            if end:
                client.end(end["status"], end["files"] and sorted(Path(end["files"]).iterdir()))
                reply(delivered="all")
            pause = _SEND_SECONDS
        except Exception as error:
            if not failed:
                reply(error=" ".join(str(error).split())[:_LONGEST_ERROR].rstrip("."))
            pause, failed = _RETRY_SECONDS, True
    os._exit(0)  # A client's exit handlers would try again, for as long as they like.


def _collect(
    inbox: queue.SimpleQueue[dict[str, Any]], rows: list[dict[str, Any]], seconds: float
) -> dict[str, Any] | None:
    """Append incoming rows for `seconds`. If the run's final message comes first, return it."""
    until = time.monotonic() + seconds
    with contextlib.suppress(queue.Empty):
        while "status" not in (message := inbox.get(timeout=max(0, until - time.monotonic()))):
            rows.append(message)
        return message
    return None


if __name__ == "__main__":
    main()
