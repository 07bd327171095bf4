"""The run folder: its names, its lock and its text files."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from trimtab.errors import DIVERGED, DivergedError, UsageError
from trimtab.paths import as_path
from trimtab.runs import files
from trimtab.runs.formats import Format
from trimtab.types import Evaluation

RUN_FORMAT = Format("run", version=1)
FAILURE_FORMAT = Format("failure", version=1)
POLICY_FILES = {"latest": "policy.safetensors", "best": "best.safetensors"}
_RECORD_KEYS = {
    "agent",
    "settings",
    "steps",
    "step",
    "seed",
    "status",
    "env",
    "eval_env",
    "resumes",
}
_OUR_START = b'{\n  "format_version"'
_EVALUATION_COLUMNS = ("step", "return", "return_std", "length", "episodes", "wall_time")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]):
        self.path = as_path(path).absolute()
        self.record = self.path / "run.json"
        self.evaluations = self.path / "evaluations.csv"
        self.diagnostics = self.path / "diagnostics.csv"
        self.policy, self.best = (self.path / name for name in POLICY_FILES.values())
        self.checkpoint = self.path / "checkpoint"
        self.state = self.checkpoint / "state.safetensors"
        self.tensorboard = self.path / "tensorboard"
        # Only in a study's runs: what the process printed, and why it last failed.
        self.log, self.failure = self.path / "output.log", self.path / "failure.json"
        self.committed = self.path / ".replacement" / "committed"
        self.superseded = self.path / ".superseded"

    def staged(self) -> "RunFolder":
        """Where a run that is to replace this one starts. See `replacement`."""
        return RunFolder(self.committed.parent)

    def readable(self) -> "RunFolder":
        """The folder to read: this one, or the staged one while a replacement is being moved in."""
        return self.staged() if self.committed.exists() else self

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system drops the lock when its process ends, however it ends."""
        lock = filelock.FileLock(self.path / ".lock")
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(blocking=False)
        if not lock.is_locked:
            raise UsageError(
                f"Another process is writing the run in {self.path}. If none is, as after a kill "
                f"on a file system without flock, delete {lock.lock_file}."
            )
        try:
            yield
        finally:
            lock.release()

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.record, RUN_FORMAT, record)

    def check_run(self) -> None:
        if not self.readable().record.is_file():
            several = any(self.path.glob("seed-*")) or any(self.path.glob("*/*/seed-*"))
            hint = " Name one of its seeds or, to continue all, repeat the command that began them."
            raise UsageError(f"{self.path} holds no run: there is no run.json.{hint * several}")

    def read_record(self) -> dict[str, Any]:
        record = read_json(self.record, RUN_FORMAT)
        if missing := _RECORD_KEYS - set(record):
            raise RUN_FORMAT.damaged(self.record, f"it lacks {min(missing)}")
        return record

    def write_failure(self, agent: str, env: str, seed: int, error: str) -> None:
        """Record what a run cannot record itself: a crash, or a failure before it began."""
        failure = {"agent": agent, "env": env, "seed": seed, "error": error}
        if self.read_failure() or not self.failure.exists():
            write_json(self.failure, FAILURE_FORMAT, failure)

    def read_failure(self) -> dict[str, Any]:
        """The recorded failure. It is empty if the file is missing or is another program's."""
        if not self.failure.exists() or not self.failure.read_bytes().startswith(_OUR_START):
            return {}
        return read_json(self.failure, FAILURE_FORMAT)

    def clear_failure(self) -> None:
        if self.read_failure():
            self.failure.unlink()

    def outcome(self, record: Mapping[str, Any]) -> tuple[str, str | None]:
        """finished, stopped, diverged, failed or unfinished, and the cause of a failure."""
        status, error = record["status"], record.get("error") or ""
        if status in ("finished", "stopped"):
            return status, None
        kind, _, cause = error.partition(": ")
        if status == "failed" and kind == DivergedError.__name__:
            return "diverged", cause
        error = self.read_failure().get("error") or (status == "failed" and error)
        if not error:
            return "unfinished", None
        # A restarted run that diverges at once still has the run.json of its first attempt.
        return "diverged" if error.startswith(DIVERGED) else "failed", error

    def write_evaluations(self, evaluations: Sequence[Evaluation]) -> None:
        rows = [
            {"step": one.step, "return_std": one.std, "episodes": len(one.returns)}
            | {"wall_time": round(one.wall_time, 3)}
            | one._columns
            for one in evaluations
        ]
        _write_table(self.evaluations, _EVALUATION_COLUMNS, rows)

    def write_diagnostics(self, rows: Sequence[Mapping[str, float]]) -> None:
        _write_table(self.diagnostics, ("step",), rows)


def write_json(path: Path, form: Format, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": form.version, **content}, indent=2)
    files.write(path, f"{text}\n".encode())


def read_json(path: Path, form: Format) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version", None)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise form.damaged(path, error) from error
    form.check_version(path, version)
    return content


def _write_table(path: Path, first: Sequence[str], rows: Sequence[Mapping[str, float]]) -> None:
    columns = dict.fromkeys([*first, *(key for row in rows for key in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    files.write(path, text.getvalue().encode())
