"""What one process trains, and what it tells the leader of the study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trimtab.studies.jobs import Job
from trimtab.studies.standing import Standing


@dataclass(frozen=True)
class Unit:
    jobs: tuple[Job, ...]
    seed_group: tuple[int, ...] | None = None  # The lanes of a `vmap`; finished seeds keep theirs.
    may_split: bool = False  # It may become smaller groups if it would not fit into memory.
    lasting: bool = False  # Its process stays for the next unit, with all that it has compiled.


class Message(NamedTuple):
    folder: str  # The job's folder.
    kind: str
    """The kinds, with their content: "started"; "progress" (step, result and seconds); "warning"
    (text); "files" (a `transfer.Update`); "works", once the run has saved what it learned; and one
    of `ENDS`, of which "failed" has the cause."""
    content: Any = None


ENDS = ("finished", "stopped", "interrupted", "failed")


def make_units(
    jobs: Sequence[Job], standings: Mapping[str, Standing], width: int, may_split: bool = False
) -> list[Unit]:
    """Seeds that have trained in a group stay in it, since its size affects their exact results."""
    if width == 1:
        return [Unit((job,)) for job in jobs]
    siblings: dict[str, list[Job]] = {}
    for job in jobs:
        siblings.setdefault(job.folder.rpartition("/")[0], []).append(job)
    recorded: dict[str, set[tuple[int, ...]]] = {}
    for folder, one in standings.items():
        if one.seed_group:
            recorded.setdefault(folder.rpartition("/")[0], set()).add(one.seed_group)
    units = []
    for parent, left in siblings.items():
        for group in sorted(recorded.get(parent, ())):
            if members := tuple(job for job in left if job.seed in group):
                units.append(Unit(members, group))
                left = [job for job in left if job.seed not in group]
        for start in range(0, len(left), width):
            members = tuple(left[start : start + width])
            # A `vmap` over one seed only adds overhead.
            seeds = tuple(job.seed for job in members) if members[1:] else None
            units.append(Unit(members, seeds, may_split))
    return units
