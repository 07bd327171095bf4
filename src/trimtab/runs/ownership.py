"""Which files in a folder Trimtab wrote. It replaces and deletes only those, and never a folder."""

import json
import re
from pathlib import Path

from trimtab.errors import UsageError
from trimtab.runs.folder import RunFolder

# A kill can leave a write half done, under its temporary name.
BLOCK = re.compile(
    r"((shown-)?(steps|finals)|goals)-\d+-\d+\.safetensors|\.[\w-]+\.partial\.safetensors"
)
_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.trimtab")


def holds_run(folder: RunFolder) -> bool:
    """Whether any file here is recognisably Trimtab's, however damaged the rest is."""
    return bool(
        _is_record(folder.record)
        or any(map(_is_signed, (folder.policy, folder.best, folder.state)))
        or event_files(folder)
    )


def is_run_record(folder: RunFolder) -> bool:
    """Whether its run.json is ours, whole or damaged."""
    return folder.record.exists() and holds_run(folder) and not _is_foreign(folder.record)


def written(folder: RunFolder) -> list[Path]:
    """The run's files, in an order in which they can be copied: the record comes last."""
    if not holds_run(folder):
        return []
    named = [path for path in _named(folder) if path.is_file() and not _is_foreign(path)]
    return [*named_like(BLOCK, folder.checkpoint), *event_files(folder), *named]


def check_free(folder: RunFolder, overwrite: bool) -> None:
    """Refuse a folder in which a new run would destroy something without being asked to."""
    if folder.path.exists() and not folder.path.is_dir():
        raise UsageError(f"{folder.path} is a file; a run needs a folder.")
    if folder.readable() is folder:
        ours = written(folder)
        in_the_way = [path for path in _named(folder) if path.exists() and path not in ours]
        for path in (folder.checkpoint, folder.tensorboard):
            in_the_way += (
                [path] if not path.is_dir() and (path.exists() or path.is_symlink()) else []
            )
        if in_the_way:
            raise UsageError(
                f"{in_the_way[0]} is not Trimtab's, and a run needs that name. Move it, or choose "
                "another folder."
            )
    if not overwrite and (ours := written(folder.readable())):
        raise UsageError(
            f"{folder.path} already holds a run ({ours[-1].name}). Continue it with resume, "
            "choose another folder, or replace it with overwrite."
        )


def event_files(folder: RunFolder) -> list[Path]:
    """Oldest first."""
    return named_like(_EVENTS, folder.tensorboard)


def named_like(pattern: re.Pattern[str], folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if pattern.fullmatch(path.name))


def _named(folder: RunFolder) -> tuple[Path, ...]:
    tables = folder.evaluations, folder.diagnostics
    return (*tables, folder.policy, folder.best, folder.state, folder.record)


def _is_foreign(path: Path) -> bool:
    """Whether a file is intact and another program's. A damaged file counts as the run's."""
    if path.suffix == ".safetensors":
        return _start(path)[8:10] == b'{"' and not _is_signed(path)
    return path.suffix == ".json" and _is_record(path) is False


def _is_record(path: Path) -> bool | None:
    """Whether the file is a run's record, or None if it is missing or is not JSON."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return isinstance(content, dict) and {"format_version", "agent"} <= content.keys()


def _is_signed(path: Path) -> bool:
    """safetensors puts the metadata first, after the header's length."""
    return _start(path)[8:].startswith(b'{"__metadata__":{"trimtab":')


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError:
        return b""
