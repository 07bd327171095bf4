"""Replaces a run so that its folder holds, at every moment, the whole old run or the new one.

The new run starts in a hidden folder inside the old one's. Creating one marker file commits it:
from then on readers take the hidden run, and whoever holds the lock finishes copying it into place.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator

from trimtab.runs import files, ownership
from trimtab.runs.folder import RunFolder


@contextlib.contextmanager
def claimed(folder: RunFolder) -> Iterator[None]:
    """Hold the lock, with no replacement half done before or after."""
    with folder.locked():
        settle(folder)
        try:
            yield
        finally:
            if folder.readable() is folder:
                settle(folder)


def commit(folder: RunFolder) -> None:
    """Replace the old run with the one in `folder.staged()`, which must be complete."""
    files.write(folder.committed, b"")
    settle(folder)


def settle(folder: RunFolder) -> None:
    """Finish a replacement that was committed, and drop one that was not. It may be repeated."""
    staged = folder.staged()
    with files.writing(folder.path):
        if folder.committed.exists():
            for path in ownership.written(folder):
                if path != folder.record:  # The record proves that the other files are ours.
                    path.unlink()
            for path in ownership.written(staged):
                files.write(folder.path / path.relative_to(staged.path), path.read_bytes())
            folder.clear_failure()
            folder.superseded.unlink(missing_ok=True)
            folder.committed.unlink()
        if staged.path.exists():
            shutil.rmtree(staged.path)


def supersede(folder: RunFolder, fingerprint: str) -> None:
    """Mark a run that is due to be overwritten, so that it is not mistaken for a new one."""
    files.write(folder.superseded, fingerprint.encode())


def is_superseded(folder: RunFolder) -> bool:
    """The mark holds a hash of run.json, so it lapses when the run is replaced or resumed."""
    return folder.superseded.exists() and folder.superseded.read_text() == fingerprint(folder)


def fingerprint(folder: RunFolder) -> str:
    record = folder.readable().record
    return hashlib.sha256(record.read_bytes() if record.exists() else b"").hexdigest()
