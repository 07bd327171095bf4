"""Learning curves for agents × tasks × seeds, appended to a CSV file as the runs finish."""

import argparse
import csv
import itertools
import json
import math
import multiprocessing
import os
import statistics
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import trimtab
from trimtab.config.fields import parse
from trimtab.limits import allowed_cores

COLUMNS = ("agent", "env", "seed", "step", "return")
Run = tuple[str, str, int]  # The agent, the task and the seed.


def read_label(label: str) -> tuple[str, dict]:
    """The preset and its changes, from text such as sac:n_step=3;tau=0.01."""
    agent, _, changes = label.partition(":")
    return agent, dict(change.split("=") for change in changes.split(";") if change)


def shares_of_cores(jobs: int) -> list[list[int]]:
    cores = allowed_cores()
    return [cores[job % len(cores) :: jobs] for job in range(jobs)]


def _pin(cores: multiprocessing.Queue) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores.get())


def _train(label: str, task: str, seed: int, steps: str, settings: dict) -> list[tuple]:
    agent, changes = read_label(label)
    arguments = {"env": task, "steps": steps, "seed": seed} | settings | changes
    run = trimtab.train(agent, progress=False, **arguments)
    return [(label, task, seed, one.step, round(one.mean, 1)) for one in run.evaluations]


def final_returns(path: Path, steps: float = math.inf) -> dict[tuple[str, str], dict[int, float]]:
    """Each run's last evaluation, or its first one from `steps` on."""
    finals: dict[tuple[str, str], dict[int, float]] = {}
    reached = set()
    with path.open() as file:
        for row in csv.DictReader(file):
            if (run := (row["agent"], row["env"], int(row["seed"]))) not in reached:
                finals.setdefault(run[:2], {})[run[2]] = float(row["return"])
            if int(row["step"]) >= steps:
                reached.add(run)
    return finals


def still_to_run(path: Path, columns: Iterable[str], runs: Iterable[Run]) -> list[Run]:
    """Those that the CSV file lacks. A file that is not there yet gets its header."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(",".join(columns) + "\n")
    done = final_returns(path)
    return [run for run in runs if run[2] not in done.get(run[:2], {})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file; runs already in it are skipped")
    parser.add_argument(
        "--agents", nargs="*", default=[], help="such as sac, or 'sac:n_step=3;tau=0.01'"
    )
    parser.add_argument("--tasks", nargs="*", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102, 103])
    parser.add_argument("--steps", default="100k")
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON, for every run")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its own cores")
    args = parser.parse_args()
    runs = still_to_run(args.out, COLUMNS, itertools.product(args.agents, args.tasks, args.seeds))

    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    for cores in shares_of_cores(args.jobs):
        queue.put(cores)
    with ProcessPoolExecutor(args.jobs, context, _pin, (queue,)) as pool:
        futures = {pool.submit(_train, *run, args.steps, args.settings): run for run in runs}
        for future in as_completed(futures):
            if future.exception():
                print(f"Failed: {futures[future]}: {future.exception()!r}", flush=True)
                continue
            with args.out.open("a") as file:
                csv.writer(file, lineterminator="\n").writerows(future.result())

    print("| Agent | Task | Median | Last evaluation of each seed |\n| --- | --- | --- | --- |")
    for (agent, task), finals in sorted(
        final_returns(args.out, parse("steps", args.steps)).items()
    ):
        each = "; ".join(f"{value:,.0f}" for _, value in sorted(finals.items()))
        print(f"| {agent} | {task} | {statistics.median(finals.values()):,.0f} | {each} |")


if __name__ == "__main__":
    main()
