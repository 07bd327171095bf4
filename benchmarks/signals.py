"""Ctrl-C, SIGTERM and SIGHUP at seeded moments from a command's launch to its exit.

Each trial must end with the signal's exit code, and leave the old runs whole or new ones that
resume to the numbers of an unbroken run. A user's file in the folder must stay.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.kills import outcome

TRAIN = "train td3 Pendulum-v1 --steps 3000 --hidden 8 --eval-every 1000 --eval-episodes 1"
TRAIN += " --checkpoint-every 1000 --diagnostics-every 0"
OLD = "--gamma 0.5"
FORMS = ("", "--overwrite", "--seeds 2", "--seeds 2 --overwrite")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MINE = "checkpoint/my_model.pt"
# Python exits 1 with these words if Ctrl-C comes before it can run any program.
UNSTARTED = ("Fatal Python error: init_", "Could not import runpy module")


class Trial(NamedTuple):
    form: str
    signal: str
    moment: float
    left: str  # nothing, the old run, or a new run.
    fault: str | None


def _start(words: str, out: Path, **options: object) -> subprocess.Popen:
    def as_from_a_terminal() -> None:
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    command = [sys.executable, "-m", "trimtab", *words.split(), str(out)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    return subprocess.Popen(command, process_group=0, preexec_fn=as_from_a_terminal, **streams)


def _files(folder: Path) -> dict[str, bytes]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (n for n in names if n.name != "output.log" and not any(p[0] == "." for p in n.parts))
    return {str(name): (folder / name).read_bytes() for name in shown}


def _runs(out: Path, form: str) -> list[Path]:
    return [out / f"seed-{seed}" for seed in range(2)] if "--seeds" in form else [out]


def _inspect(out: Path, form: str, before: list[dict], whole: Path) -> tuple[str, str | None]:
    runs = _runs(out, form)
    if not all((run / MINE).exists() for run in runs):
        return "a loss", "the user's file is gone"
    changed = [run for run, files in zip(runs, before, strict=True) if _files(run) != files]
    if not changed:
        return "the old run" if "--overwrite" in form else "nothing", None
    for run in changed:
        if json.loads((run / "run.json").read_text())["settings"]["gamma"] != 0.99:
            return "a loss", f"{run.name} is the old run, changed"
    # A study goes on when its command is repeated. One that has replaced no run yet, and so has
    # none to continue, never gets here.
    again = f"{TRAIN} --seeds 2 --out" if "--seeds" in form else "resume"
    if _start(again, out).wait():
        return "a new run", "it does not resume"
    same = list(map(outcome, runs)) == list(map(outcome, _runs(whole, form)))
    return "a new run", None if same else "it resumes to other numbers"


def run(root: Path, trials: int, seed: int) -> Iterator[Trial]:
    seconds = {}
    for seeds in ("", "--seeds 2"):
        assert _start(f"{TRAIN} {seeds} {OLD} --out", root / f"old{seeds[-1:]}").wait() == 0
        for _ in range(2):  # The second finds its programs compiled.
            begun, whole = time.monotonic(), root / f"whole{seeds[-1:]}"
            assert _start(f"{TRAIN} {seeds} --overwrite --out", whole).wait() == 0
            seconds[bool(seeds)] = time.monotonic() - begun
    generator = random.Random(seed)
    cases = itertools.islice(itertools.cycle(itertools.product(FORMS, SIGNALS)), trials)
    for form, number in cases:
        several, out = "--seeds" in form, root / "trial"
        while True:  # Until a moment falls before the exit.
            shutil.rmtree(out, ignore_errors=True)
            if "--overwrite" in form:
                shutil.copytree(root / f"old{'2' * several}", out)
            for folder in _runs(out, form):
                (folder / MINE).parent.mkdir(parents=True, exist_ok=True)
                (folder / MINE).touch()
            before = [_files(folder) for folder in _runs(out, form)]
            moment = generator.uniform(0, 1.05 * seconds[several])
            with (root / "errors").open("w+") as errors:
                process = _start(f"{TRAIN} {form} --out", out, stderr=errors)
                time.sleep(moment)
                if process.poll() is not None:
                    continue
                # A terminal signals the whole group, and `kill` one process.
                (os.kill if number == signal.SIGTERM else os.killpg)(process.pid, number)
                code = process.wait(120)
            break
        left, fault = _inspect(out, form, before, root / f"whole{'2' * several}")
        said = (root / "errors").read_text()
        right = (1,) if said.startswith(UNSTARTED) else (128 + number, -number)  # Alike to a shell.
        if code not in right:
            fault = f"exit code {code}: {said[-300:]}"
        yield Trial(form, number.name, moment, left, fault)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    trials = []
    with tempfile.TemporaryDirectory() as root:
        for trial in run(Path(root), args.trials, args.seed):
            trials.append(trial)
            print(trial, file=sys.stderr, flush=True)
    print("| Flags | Trials | Left nothing | Left the old run | Left a new run | Faults |")
    print("| --- " * 6 + "|")
    for form in FORMS:
        own = [trial for trial in trials if trial.form == form]
        left = Counter(trial.left for trial in own)
        counts = [len(own), left["nothing"], left["the old run"], left["a new run"]]
        counts.append(sum(bool(trial.fault) for trial in own))
        print(f"| {f'`{form}`' if form else 'None'} | {' | '.join(map(str, counts))} |")
    sys.exit(any(trial.fault for trial in trials))


if __name__ == "__main__":
    main()
