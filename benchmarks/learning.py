"""Learning curves for agents × tasks × seeds, appended to a CSV file as the runs finish."""

import argparse
import csv
import functools
import itertools
import json
import math
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import gymnasium as gym

import trimtab
from trimtab.config.fields import parse
from trimtab.limits import allowed_cores

COLUMNS = ("agent", "env", "seed", "step", "return")


def rewards_times(factor: float) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make("HalfCheetah-v5"), lambda reward: factor * reward)


def _scaled(factor: float) -> dict:
    return {"env": functools.partial(rewards_times, factor), "eval_env": "HalfCheetah-v5"}


# Any other task is a Gymnasium id.
TASKS = {
    "Ant-v5-no-contact": {
        "env": "Ant-v5",
        "env_kwargs": {"include_cfrc_ext_in_observation": False},
    },
    "HalfCheetah-v5-rewards-x1000": _scaled(1000),
    "HalfCheetah-v5-rewards-x0.001": _scaled(0.001),
}


def _pin(cores: multiprocessing.Queue) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores.get())


def _train(label: str, task: str, seed: int, steps: str, settings: dict) -> list[tuple]:
    agent, _, changes = label.partition(":")
    settings = settings | dict(change.split("=") for change in changes.split(";") if change)
    arguments = TASKS.get(task, {"env": task}) | {"steps": steps, "seed": seed} | settings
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
    if not args.out.exists():
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_text(",".join(COLUMNS) + "\n")
    done = final_returns(args.out)
    runs = itertools.product(args.agents, args.tasks, args.seeds)
    runs = [
        (agent, task, seed) for agent, task, seed in runs if seed not in done.get((agent, task), {})
    ]

    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    cores = allowed_cores()
    for job in range(args.jobs):
        queue.put(cores[job % len(cores) :: args.jobs])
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
