"""Keeps a copy of a run folder up to date on a machine that does not share its file system."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trimtab.errors import TrimtabError
from trimtab.runs import files, ownership
from trimtab.runs.folder import RunFolder


class Update(NamedTuple):
    changed: dict[str, bytes]
    present: list[str]


def _listing(path: Path) -> dict[str, tuple[int, int, int]]:
    """The inode, time and size of the run's files and log. Hidden files are unfinished writes."""
    folder = RunFolder(path)
    ours = [file for file in (*ownership.written(folder), folder.log) if file.name[0] != "."]
    stats = {file: file.stat() for file in ours if file.exists()}
    return {
        file.relative_to(folder.path).as_posix(): (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        for file, stat in stats.items()
    }


def whole(path: Path, only_log: bool = False) -> Update:
    """All that resuming needs, and the logs that it appends to."""
    names = [name for name in _listing(path) if not only_log or name == RunFolder(path).log.name]
    return Update({name: (path / name).read_bytes() for name in names}, names)


class Changes:
    def __init__(self, path: Path):
        self._path, self._seen = path, _listing(path)

    def collect(self) -> Update:
        """What has changed since the last call."""
        before, self._seen = self._seen, _listing(self._path)
        changed = [name for name, stamp in self._seen.items() if before.get(name) != stamp]
        return Update({name: (self._path / name).read_bytes() for name in changed}, [*self._seen])


def apply(update: Update, folder: RunFolder, staged: bool = False) -> None:
    """Write files in the order that a run does, so that the copy can be resumed at any moment.

    With `staged`, the run already in the folder is left as it is, and only its log grows.
    """
    target = folder.staged() if staged else folder
    last = {"checkpoint/state.safetensors": 1, folder.record.name: 2}
    for name in sorted(update.changed, key=lambda name: last.get(name, 0)):
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise TrimtabError(f"A node sent the file {name!r}, which is outside its run.")
        files.write(
            (folder if name == folder.log.name else target).path / name, update.changed[name]
        )
    for block in ownership.named_like(ownership.BLOCK, target.checkpoint):
        if f"{target.checkpoint.name}/{block.name}" not in update.present:
            block.unlink()
