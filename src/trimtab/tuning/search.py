"""A search's folder, and the trials that fill it."""

import contextlib
import csv
import dataclasses
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab import metrics
from trimtab.errors import TrimtabError, UsageError
from trimtab.runs import files
from trimtab.runs.folder import RunFolder, read_json, write_json
from trimtab.runs.formats import Format
from trimtab.studies.board import Board
from trimtab.studies.jobs import ENV_ARGUMENTS, Job
from trimtab.studies.placement import Placement
from trimtab.studies.schedule import run_all
from trimtab.studies.units import ENDS, Message, Unit
from trimtab.text import as_cell, as_label
from trimtab.tuning.proposals import propose
from trimtab.tuning.space import Space
from trimtab.tuning.trials import ENDED, Trial, read_trial, thresholds

SEARCH_FORMAT = Format("search", version=1)
BEST, TABLE, FRESH = "best.toml", "trials.csv", "fresh"
_MOST_FAILURES = 3  # The search gives up after this many, unless a trial has worked.


class Search:
    def __init__(self, root: Path, start: Job, space: Space, rule: str):
        """All trials have the seed of `start`, so that only their settings tell them apart."""
        self._root, self._file, self._space, self._rule = root, root / "search.json", space, rule
        self._definition = json.loads(json.dumps(_definition(start, space, rule), default=repr))
        self._failures = 0  # Failures in earlier calls of `tune` do not count.
        stored = self._stored(start.seed)
        self.start = dataclasses.replace(start, seed=stored["seed"])
        self.trials = [self._read(*one) for one in enumerate(stored["trials"])]

    def _stored(self, seed: int) -> dict[str, Any]:
        if not self._file.exists():
            for name in (BEST, TABLE, FRESH, "trials", "run.json"):
                if (self._root / name).exists():
                    raise UsageError(f"{self._root / name} is in the way. Choose another folder.")
            return {"seed": seed, "trials": []}
        stored = read_json(self._file, SEARCH_FORMAT)
        if missing := {"definition", "seed", "trials"} - set(stored):
            raise SEARCH_FORMAT.damaged(self._file, f"it lacks {min(missing)}")
        for key, had in stored["definition"].items():
            if (wanted := self._definition.get(key)) != had:
                raise UsageError(
                    f"The search in {self._root} began with {key} {json.dumps(had)}, and this asks "
                    f"for {json.dumps(wanted)}. Choose another folder."
                )
        return stored

    def _read(self, number: int, settings: dict[str, Any]) -> Trial:
        return read_trial(number, settings, self.start, self._root, self._rule)

    def run(self, count: int, stop_early: bool, where: Placement, progress: bool) -> None:
        """Run trials until there are `count`. An interrupted or failed trial gets another try."""
        again = [trial for trial in self.trials if trial.status not in ENDED]
        total, done = max(count, len(self.trials)), len(self.trials) - len(again)
        if done < total:
            with contextlib.closing(where.runner(self._root)) as runner:
                slots = runner.open(grouped=False)
                with contextlib.closing(Board([], {}, done, progress, total)) as board:
                    board.note(f"{total - done} of {total} trial(s) to do, {slots} at once")
                    units = self._units(again, count, stop_early, board)
                    run_all(runner, slots, units, lambda message: self._take(message, board))
        self._write_table()

    def _units(
        self, again: list[Trial], count: int, stop_early: bool, board: Board
    ) -> Iterator[Unit]:
        while not self._is_hopeless() and (again or len(self.trials) < count):
            trial = again.pop(0) if again else self._add()
            if trial.status == "refused":
                board.refused(trial.label, trial.error)
                continue
            self.trials[trial.number] = Trial(trial.number, trial.settings)
            RunFolder(self._root / trial.folder).clear_failure()
            job = trial.job(self.start)
            job = dataclasses.replace(job, thresholds=thresholds(self.trials) if stop_early else ())
            board.add(job, trial.step)
            yield Unit((job,), lasting=True)

    def _add(self) -> Trial:
        settings = json.loads(json.dumps(propose(self._space, self.trials, self.start.seed)))
        self.trials.append(self._read(len(self.trials), settings))
        content = {"definition": self._definition, "seed": self.start.seed}
        write_json(
            self._file, SEARCH_FORMAT, content | {"trials": [t.settings for t in self.trials]}
        )
        return self.trials[-1]

    def _take(self, message: Message, board: Board) -> None:
        board.take(message)
        if message.kind in ENDS:
            trial = next(one for one in self.trials if one.folder == message.folder)
            if message.kind == "failed":
                names = trial.label, self.start.env_label, self.start.seed
                RunFolder(self._root / trial.folder).write_failure(*names, message.content)
            self.trials[trial.number] = self._read(trial.number, trial.settings)
            self._write_table()
            self._failures += self.trials[trial.number].status == "failed"

    def _is_hopeless(self) -> bool:
        """Whether trials fail, or finish without the metric, whatever their settings."""
        if any(trial.rungs or trial.score is not None for trial in self.trials):
            return False
        blind = sum(trial.status == "finished" for trial in self.trials)
        return max(self._failures, blind) >= _MOST_FAILURES

    def best(self, count: int) -> list[Trial]:
        """The `count` best finished trials, no two of which have the same settings."""
        scored = [(t.score, -t.number, t) for t in self.trials if t.score is not None]
        unique: dict[str, Trial] = {}
        for _, _, trial in sorted(scored, reverse=True):
            unique.setdefault(json.dumps(trial.settings), trial)
        if not unique:
            lacking = f"No evaluation had the metric {self.start.config.metric!r}."
            cause = next((f"{t.label}: {t.error}" for t in self.trials if t.error), lacking)
            raise TrimtabError(f"No trial has a score. {cause[0].upper()}{cause[1:]}")
        return list(unique.values())[:count]

    def rows(self) -> list[dict[str, Any]]:
        sign = metrics.signed(1, self.start.config.lower_is_better)
        return [
            {"trial": trial.number, "status": trial.status, "step": trial.step}
            | {"score": None if trial.score is None else sign * trial.score}
            | {name: trial.settings[name] for name in self._space}
            for trial in self.trials
        ]

    def _write_table(self) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["trial", "status", "step", "score", *self._space])
        for row in self.rows():
            writer.writerow(
                as_cell(as_label(x) if isinstance(x, list) else x) for x in row.values()
            )
        files.write(self._root / TABLE, text.getvalue().encode())


def _definition(start: Job, space: Space, rule: str) -> dict[str, Any]:
    """What must stay the same for trials to be compared."""
    options = {name: start.options.get(name) for name in ENV_ARGUMENTS}
    settings = {k: v for k, v in start.config.to_dict().items() if k not in ("kernels", *space)}
    return (
        {"agent": start.config.name, "env": start.env, "steps": start.steps, "time": start.seconds}
        | {"score": rule, "[search]": {name: dataclasses.astuple(space[name]) for name in space}}
        | options
        | settings
    )
