"""A run's history, and its copy in the run folder if there is one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from trimtab.agents.policy import Policy, PolicySpec
from trimtab.config.common import Config
from trimtab.runs import arrays, files, ownership, replacement
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import RunFolder
from trimtab.runs.tensorboard import EventFile
from trimtab.types import Evaluation


def read_evaluations(metadata: Mapping[str, Any]) -> list[Evaluation]:
    return [
        Evaluation(**{**one, "returns": tuple(one["returns"]), "lengths": tuple(one["lengths"])})
        for one in metadata["evaluations"]
    ]


class History:
    def __init__(
        self,
        folder: RunFolder | None,
        record: dict[str, Any],
        checkpoints: Checkpoints | None = None,
    ):
        self.folder, self.record, self.checkpoints = folder, record, checkpoints
        self.replacing: RunFolder | None = None  # Until `commit`, `folder` is its staged one.
        self.evaluations: list[Evaluation] = []
        self.diagnostics: list[dict[str, float]] = []
        self._best: Policy | None = None
        self._events: EventFile | None = None

    def stage(self) -> None:
        """Leave the run in the folder as it is, until `commit`."""
        assert self.folder is not None
        self.replacing, self.folder = self.folder, self.folder.staged()

    def commit(self, step: int) -> None:
        assert self.replacing is not None
        self.close()
        # If that fails half way, nothing more may be written to either folder.
        folder, self.folder, self.replacing, self._events = self.replacing, None, None, None
        replacement.commit(folder)
        self.folder, self._events = folder, EventFile(folder.tensorboard, step)
        if self.checkpoints:
            self.checkpoints.folder = folder.checkpoint

    def start(self, step: int, config: Config) -> None:
        """Bring the files in line with the history, which on a resume is the checkpoint's."""
        self.update(status="running", step=step, error=None, settings=config.to_dict())
        if folder := self.folder:
            folder.clear_failure()
            self._events = EventFile(folder.tensorboard, step)
            folder.write_evaluations(self.evaluations)
            folder.write_diagnostics(self.diagnostics)
            if self._best:
                self._best.save(folder.best)
            elif folder.best in ownership.written(folder):
                with files.writing(folder.best):
                    folder.best.unlink()

    def update(self, **changes: Any) -> None:
        self.record |= changes
        if self.folder:
            self.folder.write_record(self.record)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._events:
            self._events.scalars(step, metrics)

    def save_policy(self, policy: Policy) -> None:
        if self.folder:
            policy.save(self.folder.policy)

    def add_evaluation(self, evaluation: Evaluation, policy: Policy) -> None:
        is_best = all(evaluation.mean > earlier.mean for earlier in self.evaluations)
        self.evaluations.append(evaluation)
        if self.folder:
            self.save_policy(policy)
            if is_best:
                self._best = policy
                policy.save(self.folder.best)
            self.folder.write_evaluations(self.evaluations)

    def add_diagnostics(self, step: int, measured: Mapping[str, float]) -> None:
        self.diagnostics.append({"step": step, **measured})
        if self.folder:
            self.folder.write_diagnostics(self.diagnostics)

    def snapshot(self) -> tuple[arrays.Named, dict[str, Any]]:
        best = self._best
        metadata = {
            "evaluations": [dataclasses.asdict(one) for one in self.evaluations],
            "diagnostics": self.diagnostics,
            "best_step": best.step if best else None,
        }
        return arrays.by_name({"best": best and best._weights}), metadata

    def restore(self, spec: PolicySpec, saved: Saved) -> None:
        named, metadata = saved
        self.evaluations, self.diagnostics = read_evaluations(metadata), metadata["diagnostics"]
        if best := arrays.under("best", named):
            weights = arrays.fill(spec.compiled.template, best)
            self._best = Policy(spec, weights, metadata["best_step"])

    def close(self) -> None:
        if self._events:
            self._events.close()
