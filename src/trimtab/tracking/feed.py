"""The training side of a tracker. It only puts messages in a queue."""

import contextlib
import importlib.util
import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from trimtab import signals
from trimtab.config.fields import TEXTS, parse
from trimtab.errors import import_extra, warn
from trimtab.paths import child_variables
from trimtab.text import printable

END_SECONDS = 60.0
_OF_THE_RUN = ("agent", "seed", "steps", "time", "init_from")


def parse_trackers(track: Any) -> tuple[str, ...] | None:
    """The trackers' names. None means that a resumed run keeps the trackers it had."""
    if track is None:
        return None
    words = (
        word for text in parse("track", track, TEXTS) for word in text.replace(",", " ").split()
    )
    names = {parse("track", word, Literal["mlflow", "wandb", "none"]) for word in words} - {"none"}
    for name in names:
        if not importlib.util.find_spec(name):  # Importing one takes seconds.
            import_extra(name, name)
    return tuple(sorted(names))


def describe(record: Mapping[str, Any]) -> dict[str, Any]:
    """What a tracker needs to open a run's entry, from the run's run.json."""
    labels, env = record.get("study") or {}, record["env"]
    group = f"{labels.get('agent', record['agent'])} on {labels.get('env', env['name'])}"
    settings = {name: record.get(name) for name in _OF_THE_RUN} | {"env": env["name"]}
    settings |= {f"env_kwargs.{key}": value for key, value in (env["kwargs"] or {}).items()}
    return {
        "id": record["tracking"]["id"],
        "name": f"{group}, seed {record['seed']}",
        "group": group,
        "settings": settings | record["settings"],
    }


class Feed:
    """A client may block, retry for minutes or crash, so it runs in a process of its own."""

    def __init__(self, tracker: str, entry: Mapping[str, Any], note: Callable[[str], None]):
        self._tracker, self._note = tracker, note
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self._delivered = False
        with signals.blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trimtab.tracking.relay", tracker],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="ascii",
                env=child_variables(),
            )
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._send, self._hear)]
        for thread in self._threads:
            thread.start()
        self._outbox.put(entry)

    def _send(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            for message in iter(self._outbox.get, None):
                print(json.dumps(message), file=pipe, flush=True)

    def _hear(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                self._replies.put(json.loads(line))

    def _take_replies(self) -> None:
        while not self._replies.empty():
            reply = self._replies.get()
            self._delivered |= "delivered" in reply
            if "where" in reply:
                self._note(printable(f"Tracked by {self._tracker}: {reply['where']}"))
            if "error" in reply:
                warn(
                    f"{self._tracker} cannot be reached: {printable(reply['error'])}. Training "
                    "goes on, and its metrics are kept for another try."
                )

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        values = {name: float(value) for name, value in metrics.items()}
        self._outbox.put({"step": step, "time": time.time(), "metrics": values})
        self._take_replies()

    def end(self, record: Mapping[str, Any], writers: Mapping[str, Callable[[Path], None]]) -> None:
        """Each of `writers` writes the file of that name, which goes to the tracker too."""
        try:
            with contextlib.ExitStack() as stack:
                files = None
                with contextlib.suppress(OSError):  # With a full disk, the metrics still go out.
                    folder = stack.enter_context(tempfile.TemporaryDirectory())
                    for name, write in writers.items():
                        write(Path(folder, name))
                    Path(folder, "run.json").write_text(json.dumps(record, indent=2))
                    files = folder
                self._outbox.put({"status": record["status"], "files": files})
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(END_SECONDS)
        finally:
            self._outbox.put(None)
            self._process.kill()
            self._process.wait()
            for thread in self._threads:
                thread.join(1)
        self._take_replies()
        if not (self._delivered and files):
            warn(f"{self._tracker} did not get all of this run. The run itself is not affected.")
