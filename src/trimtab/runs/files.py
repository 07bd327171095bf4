"""Writes that either happen whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from trimtab.errors import StorageError

PARTIAL = ".partial"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure of the file system by the file's name."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        cause = error.strerror or error
        failure = StorageError(f"Could not write {path}: {cause}. What was saved before is intact.")
        failure.errno = error.errno
        raise failure from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path, and move it into place once it is safely on the disk."""
    partial = path.with_name(f".{path.stem}{PARTIAL}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with writing(path):
            _flush(partial, os.O_RDWR)
            partial.replace(path)
            if os.name == "posix":
                _flush(path.parent, os.O_RDONLY)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes) -> None:
    with replacing(path) as partial, writing(path):
        partial.write_bytes(content)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
