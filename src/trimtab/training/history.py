"""A run's history, and its copy in the run folder if there is one."""

import contextlib
import dataclasses
import functools
import math
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from trimtab import metrics
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.config.common import Config
from trimtab.errors import UsageError, warn
from trimtab.runs import arrays, files, ownership, replacement
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import POLICY_FILES, RunFolder
from trimtab.runs.tensorboard import EventFile
from trimtab.tracking.feed import Feed, describe, parse_trackers
from trimtab.types import Evaluation


def read_evaluations(metadata: Mapping[str, Any]) -> list[Evaluation]:
    return [
        Evaluation(**{**one, "returns": tuple(one["returns"]), "lengths": tuple(one["lengths"])})
        for one in metadata["evaluations"]
    ]


def _rank(config: Config, evaluation: Evaluation) -> tuple[float, float]:
    """Higher is better. The return settles ties, as between two successes of 100%."""
    value = evaluation._columns.get(metrics.column(config.metric))
    score = -math.inf if value is None else metrics.signed(value, config.lower_is_better)
    return score, evaluation.mean


class History:
    def __init__(
        self,
        folder: RunFolder | None,
        record: dict[str, Any],
        checkpoints: Checkpoints | None = None,
    ):
        self.folder, self.record, self.checkpoints = folder, record, checkpoints
        self.replacing: RunFolder | None = None  # The old run. `folder` is staged until `commit`.
        self.evaluations: list[Evaluation] = []
        self.diagnostics: list[dict[str, float]] = []
        self._best: Policy | None = None
        self._events: EventFile | None = None
        self._latest: Policy | None = None
        self._feeds: list[Feed] = []

    def track(self, trackers: tuple[str, ...] | None, note: Callable[[str], None]) -> None:
        """Start these trackers, or with None the run's earlier ones. All get the same run id."""
        had = self.record.get("tracking") or {"id": secrets.token_hex(8), "trackers": []}
        if trackers or had["trackers"]:
            wanted = had["trackers"] if trackers is None else list(trackers)
            self.record["tracking"] = had | {"trackers": wanted}
            try:
                available = parse_trackers(wanted) or ()
            except UsageError as error:
                return warn(f"The run was tracked, and goes on without that. {error}")
            self._feeds = [Feed(name, describe(self.record), note) for name in available]

    def end_tracking(self) -> None:
        policies = {POLICY_FILES["latest"]: self._latest, POLICY_FILES["best"]: self._best}
        writers = {name: policy.save for name, policy in policies.items() if policy}
        with contextlib.ExitStack() as stack:
            for feed in self._feeds:
                stack.callback(feed.end, self.record, writers)

    def stage(self) -> None:
        """Write to a staging folder, so that the old run stays as it is until `commit`."""
        assert self.folder is not None
        self.replacing, self.folder = self.folder, self.folder.staged()

    def commit(self, step: int) -> None:
        assert self.replacing is not None
        self.close()
        # If the commit fails halfway, nothing more may be written to either folder.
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
        for feed in self._feeds:
            feed.log(step, metrics)

    def save_policy(self, policy: Policy) -> None:
        self._latest = policy
        if self.folder:
            policy.save(self.folder.policy)

    def add_evaluation(self, evaluation: Evaluation, policy: Policy) -> None:
        config = policy._spec.config
        rank = functools.partial(_rank, config)
        is_best = all(rank(evaluation) > rank(earlier) for earlier in self.evaluations)
        if not self.evaluations and metrics.column(config.metric) not in evaluation._columns:
            warn(
                f"The first evaluation has no {config.metric!r}. Until one has, the best policy is "
                "chosen by return. " + metrics.describe_choices(config.metric, evaluation._columns)
            )
        self.evaluations.append(evaluation)
        self.save_policy(policy)
        self._best = policy if is_best else self._best
        if self.folder:
            if is_best:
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
