"""Trains agents on a suite of tasks, each run in a new process, and ranks them.

A score is 0 for random actions and 1 for the task's mark.
"""

import argparse
import csv
import functools
import itertools
import json
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

import gymnasium as gym
import numpy as np

from benchmarks.entrants import PEERS, unit_of_time
from benchmarks.learning import Run, final_returns, shares_of_cores, still_to_run
from trimtab.config.budget import parse_time
from trimtab.config.fields import parse
from trimtab.limits import allowed_cores
from trimtab.statistics import interquartile_mean

# The first four marks are the TD3 paper's returns. The others are those of a good controller.
SUITE = {
    "HalfCheetah-v5": 9_637,
    "Hopper-v5": 3_564,
    "Walker2d-v5": 4_683,
    "Ant-v5": 4_372,
    "Humanoid-v5": 5_000,
    "BipedalWalker-v3": 280,
    "LunarLanderContinuous-v3": 200,
    "MountainCarContinuous-v0": 90,
    "Swimmer-v5": 300,
    "Reacher-v5": -4,
    "dm_control/walker-run-v0": 800,
    "dm_control/finger-spin-v0": 950,
}
# Never choose a setting by these.
HELD_OUT = {
    "InvertedDoublePendulum-v5": 9_100,
    "Pusher-v5": -25,
    "dm_control/quadruped-walk-v0": 900,
}
COLUMNS = ("agent", "env", "seed", "step", "return", "wall_time", "time_budget")


@functools.cache
def random_return(task: str) -> float:
    env, totals = gym.make(f"shimmy:{task}" if task.startswith("dm_control/") else task), []
    env.action_space.seed(0)
    for seed in range(10):
        env.reset(seed=seed)
        total, ended = 0.0, False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
        totals.append(total)
    return fmean(totals)


def run(label: str, env: str, seed: int, steps: int, seconds: float, cores: list[int]) -> list:
    order = dict(label=label, env=env, seed=seed, steps=steps, seconds=seconds)
    with tempfile.TemporaryDirectory() as out:
        command = ["taskset", "-c", ",".join(map(str, cores))] if cores != allowed_cores() else []
        command += [sys.executable, "-m", "benchmarks.entrants"]
        command += [json.dumps(order | {"launched": time.time()}), out]
        ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        print(f"Failed: {label} on {env}, seed {seed}: {ended.stderr[-500:]}", file=sys.stderr)
        return []
    known = {"agent": label, "env": env, "seed": seed, "time_budget": round(seconds, 1) or ""}
    return [known | json.loads(line) for line in ended.stdout.splitlines() if line[:1] == "{"]


def summarize(path: Path) -> None:
    marks, finals = SUITE | HELD_OUT, final_returns(path)
    scores: dict[tuple[str, bool], dict[str, np.ndarray]] = {}
    print("| Agent | Task | Each seed | Median | Mark | Score |\n" + "| --- " * 6 + "|")
    for agent, task in itertools.product(dict.fromkeys(agent for agent, _ in finals), marks):
        if returns := [value for _, value in sorted(finals.get((agent, task), {}).items())]:
            low, form = random_return(task), ",.0f" if abs(marks[task]) > 99 else ".1f"
            own = (np.array(returns) - low) / (marks[task] - low)
            scores.setdefault((agent, task in HELD_OUT), {})[task] = own
            each = "; ".join(format(value, form) for value in returns)
            cells = agent, task, each, format(median(returns), form), f"{marks[task]:,}"
            print(f"| {' | '.join(cells)} | {median(own):.2f} |")
    print("\n| Agent | Tasks | Interquartile mean | Worst task |\n" + "| --- " * 4 + "|")
    means = {key: float(interquartile_mean(list(tasks.values()))) for key, tasks in scores.items()}
    for (agent, held_out), tasks in sorted(scores.items(), key=lambda item: -means[item[0]]):
        score, worst = min((median(own), task) for task, own in tasks.items())
        count = f"{len(tasks)}{' held out' * held_out}"
        print(f"| {agent} | {count} | {means[agent, held_out]:.2f} | {score:.2f}, {worst} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file; runs already in it are skipped")
    parser.add_argument(
        "--agents",
        nargs="*",
        default=["sprint"],
        help=f"presets, as sac or 'sac:n_step=3;tau=0.01', and the peers {', '.join(PEERS)}",
    )
    parser.add_argument("--tasks", nargs="+", choices=[*SUITE, *HELD_OUT], default=list(SUITE))
    parser.add_argument("--held-out", dest="tasks", action="store_const", const=list(HELD_OUT))
    parser.add_argument("--seeds", nargs="+", type=int, default=[215, 216, 217])
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--time", default="1T", help="such as 5m, or 4T, which measures T first")
    budget.add_argument("--steps", default=0)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its own cores")
    args = parser.parse_args()
    by_seed = itertools.product(args.seeds, args.tasks, args.agents)
    runs = still_to_run(args.out, COLUMNS, ((agent, task, seed) for seed, task, agent in by_seed))
    steps, seconds = parse("steps", args.steps), 0.0
    if runs and not steps:
        in_units = args.time.endswith("T")
        seconds = float(args.time[:-1]) * unit_of_time() if in_units else parse_time(args.time)
        print(f"Each of {len(runs)} runs gets {seconds:.0f} s.", flush=True)

    free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for share in shares_of_cores(args.jobs):
        free.put(share)

    def work(which: Run) -> None:
        rows = run(*which, steps, seconds, cores := free.get())
        with args.out.open("a") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(rows)
        free.put(cores)

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(work, runs))
    summarize(args.out)


if __name__ == "__main__":
    main()
