"""The leader's account of a study's runs: which are to do, and what became of them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from trimtab.errors import UsageError
from trimtab.paths import as_path
from trimtab.runs import ownership, replacement
from trimtab.runs.folder import POLICY_FILES, RunFolder
from trimtab.studies.jobs import Job
from trimtab.studies.standing import Standing, like_siblings, standing
from trimtab.studies.units import Message


class Ledger:
    def __init__(self, jobs: Sequence[Job], root: Path, overwrite: bool):
        self._root, self._overwrite = root, overwrite
        self._jobs = {job.folder: job for job in jobs}
        self._folders = {job.folder: RunFolder(root / job.folder) for job in jobs}
        self.found = {
            key: Standing("new") if overwrite else standing(job, self._folders[key])
            for key, job in self._jobs.items()
        }
        # A run that diverged would only do so again.
        done = ("finished", "diverged")
        self.todo = [job for job in jobs if self.found[job.folder].status not in done]
        self._old: dict[str, str] = {}  # The fingerprints of runs that are still to be replaced.
        self._marked = False

    def check_free(self) -> None:
        """Refuse whatever would lose a file, before any run starts."""
        for job in self.todo:
            if self.found[job.folder].status == "new":
                folder = self._folders[job.folder]
                replaces = self._overwrite or replacement.is_superseded(folder)
                ownership.check_free(folder, overwrite=True)
                if replaces and ownership.written(folder.readable()):
                    self._old[job.folder] = replacement.fingerprint(folder)
        replaced = {self._folders[key].path.resolve() for key in self._old}
        for start in {job.options["init_from"] for job in self.todo if "init_from" in job.options}:
            path = as_path(start).resolve()
            if path in replaced or (path.parent in replaced and path.name in POLICY_FILES.values()):
                raise UsageError(
                    f"init_from is {start}, which these runs would replace while some have yet to "
                    "start from it. Copy its policy elsewhere, or choose another folder."
                )

    def begin(self) -> list[Job]:
        """Clear old failures, and return the jobs in the form that their processes receive."""
        for job in self.todo:
            if job.folder not in self._old:
                self._folders[job.folder].clear_failure()
        jobs = self.todo if self._overwrite else like_siblings(self.todo, self._root)
        return [dataclasses.replace(job, overwrite=job.folder in self._old) for job in jobs]

    def take(self, message: Message) -> None:
        key, kind, content = message
        job, folder = self._jobs[key], self._folders[key]
        if kind == "works":
            self._old.pop(key, None)
            folder.superseded.unlink(missing_ok=True)
            if not self._marked:  # The folder now mixes old and new runs.
                self._marked = True
                for other, fingerprint in self._old.items():
                    replacement.supersede(self._folders[other], fingerprint)
        elif kind == "failed" and self._is_old(key):
            self.found[key] = Standing("failed", 0, content)  # The old run is not marked as failed.
        elif kind == "failed":
            folder.write_failure(job.agent_label, job.env_label, job.seed, content)

    def _is_old(self, key: str) -> bool:
        return key in self._old and self._old[key] == replacement.fingerprint(self._folders[key])

    def end(self) -> None:
        for job in self.todo:
            if not self._is_old(job.folder):
                self.found[job.folder] = standing(job, self._folders[job.folder])
