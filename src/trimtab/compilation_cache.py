"""Keeps Trimtab's compiled programs between processes, and none of the user's."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

MAX_BYTES = 2**30
_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_JAX_LEAST_SECONDS = 1.0
_lock, _shared = threading.Lock(), contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Use Trimtab's cache only inside this block, and only if the user has set none.

    JAX has a single cache for the whole process.
    """
    global _users
    with _lock:
        if not _users and jax.config.values[_FOLDER] is None:
            _shared.enter_context(_ours())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()


@contextlib.contextmanager
def _ours() -> Iterator[None]:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trimtab")
    with contextlib.suppress(OSError):  # Another process may be tidying it too.
        tidy(folder)
    seconds = jax.config.values[_LEAST_SECONDS]
    chosen = _LEAST_SECONDS.upper() in os.environ or seconds != _JAX_LEAST_SECONDS
    _configure(str(folder), seconds if chosen else 0)
    try:
        yield
    finally:
        _configure(None, seconds)


def _configure(folder: str | None, least_seconds: float) -> None:
    jax.config.update(_FOLDER, folder)
    jax.config.update(_LEAST_SECONDS, least_seconds)
    reset_cache()


def tidy(folder: Path) -> None:
    """Drop the least recently used entries beyond `MAX_BYTES`, and any that a kill truncated.

    JAX writes entries in place and never replaces them, so a truncated one would fail for ever.
    """
    stamp = folder / "checked"
    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    stamp.touch()
    entries = {path: path.stat() for path in folder.glob("*-cache")}
    total = 0
    for path, stat in sorted(entries.items(), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        total += stat.st_size
        if total > MAX_BYTES or (stat.st_mtime_ns >= checked and not _is_whole(path)):
            path.unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # Each of JAX's compressors raises its own type of error.
        return False
